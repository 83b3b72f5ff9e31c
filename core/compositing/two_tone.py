"""Thresholded photos, such as scans of circuit boards, on which a defect may have only the photo's own two tones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.photos import rgb

_LEAST_RANGE = 0.6
_TOLERANCE = 0.15
_LEAST_SHARE = 0.97


@dataclass(frozen=True, eq=False)
class TwoTones:
    dark: Tensor
    bright: Tensor

    @classmethod
    def of(cls, pixels: Tensor) -> "TwoTones | None":
        """The two tones of (H, W, 3) pixels, if they have next to no others."""
        extremes = cls(pixels.amin((0, 1)), pixels.amax((0, 1)))
        if (extremes.bright - extremes.dark).mean() < _LEAST_RANGE or not extremes._describe(pixels):
            return None
        is_bright = extremes._is_bright(pixels)
        return cls(pixels[~is_bright].median(0).values, pixels[is_bright].median(0).values)

    def snapped(self, good: Tensor, result: Tensor) -> Tensor:
        """Give each pixel that a defect took to the other tone exactly that tone, and all others their own back.

        If the good photo has other tones too, the result is returned as it is.
        """
        if not self._describe(rgb(good)):
            return result
        is_bright = self._is_bright(rgb(result))
        flipped = is_bright != self._is_bright(rgb(good))
        tones = torch.where(is_bright[flipped, None], self.bright, self.dark)
        snapped = good.clone()
        snapped[..., :3][flipped] = tones[:, : good.shape[2]]
        return snapped

    def _is_bright(self, pixels: Tensor) -> Tensor:
        return pixels.mean(2) > (self.dark + self.bright).mean() / 2

    def _describe(self, pixels: Tensor) -> bool:
        distance = torch.minimum((pixels - self.dark).abs().amax(2), (pixels - self.bright).abs().amax(2))
        return bool((distance < _TOLERANCE).float().mean() >= _LEAST_SHARE)
