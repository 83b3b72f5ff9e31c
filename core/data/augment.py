"""Flipping, shifting and rotating a good photo, and its allowed region with it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..settings import Settings, setting
from .photos import Photo

_BAND = 512  # rows resampled at once, which bounds the memory that a large photo takes


@dataclass(frozen=True)
class Move:
    """Flips come first, then a rotation about the centre, then a shift by shares of the height and width."""

    flip_horizontal: bool = False
    flip_vertical: bool = False
    degrees: float = 0.0
    down: float = 0.0
    right: float = 0.0

    def photo(self, photo: Photo) -> Photo:
        """Move a photo. Its mirror image fills what comes into the frame. Only a rotation resamples pixels."""
        if self == Move():
            return photo
        mode = "bicubic" if self.degrees else "nearest"
        bands = self._warp_in_bands(photo.pixels(), mode, "reflection")
        array = np.concatenate([photo.quantize(band) for band in bands])
        jpeg = photo.jpeg.moved(self._matrix(*photo.size).numpy()) if photo.jpeg else None
        return replace(photo, array=array, jpeg=jpeg)

    def mask(self, mask: Tensor) -> Tensor:
        """Move a mask as its photo is moved. What comes into the frame is not in the mask."""
        return self._moved_mask(mask, "zeros")

    def label(self, label: Tensor) -> Tensor:
        """Move a defect's label as its photo is moved, so that it also marks any mirror image of the defect."""
        return self._moved_mask(label, "reflection")

    def _moved_mask(self, mask: Tensor, padding: str) -> Tensor:
        if self == Move():
            return mask
        bands = self._warp_in_bands(mask[..., None].float(), "bilinear", padding)
        return torch.cat([band[..., 0] > 0.49 for band in bands])

    def _matrix(self, height: int, width: int) -> Tensor:
        """The 2 x 3 matrix that takes a pixel's (x, y) to its new place."""
        cos = math.cos(math.radians(self.degrees))
        sin = math.sin(math.radians(self.degrees))
        flips = torch.tensor([-1.0 if self.flip_horizontal else 1.0, -1.0 if self.flip_vertical else 1.0])
        linear = torch.tensor([[cos, sin], [-sin, cos]]) * flips
        centre = torch.tensor([width - 1, height - 1]) / 2
        shift = torch.tensor([round(self.right * width), round(self.down * height)])
        return torch.column_stack([linear, centre + shift - linear @ centre])

    def _warp_in_bands(self, pixels: Tensor, mode: str, padding: str) -> Iterator[Tensor]:
        from kornia.geometry.transform import warp_affine  # which is slow to import

        height, width = pixels.shape[:2]
        for rows in torch.arange(height).tensor_split(math.ceil(height / _BAND)):
            matrix = self._matrix(height, width)
            matrix[1, 2] -= rows[0]
            band = warp_affine(pixels.permute(2, 0, 1)[None], matrix[None], (len(rows), width), mode, padding)
            yield band[0].permute(1, 2, 0)


class Augmentation(Settings):
    """The ranges from which each sample's `Move` is drawn."""

    flip_horizontal: bool = setting(False, "Mirror half of the good photos left to right.")
    flip_vertical: bool = setting(False, "Mirror half of the good photos top to bottom.")
    shift: float = setting(
        0.0, "Shift each good photo by up to this share of each side.", minimum=0.0, maximum=0.5, step=0.01
    )
    rotate: float = setting(
        0.0, "Turn each good photo by up to this many degrees, either way.", minimum=0.0, maximum=180.0, step=1.0
    )

    def draw(self, rng: Generator) -> Move:
        horizontal, vertical, turn, down, right = rng.uniform(-1, 1, 5).tolist()
        return Move(
            flip_horizontal=self.flip_horizontal and horizontal > 0,
            flip_vertical=self.flip_vertical and vertical > 0,
            degrees=_rounded(turn * self.rotate),
            down=_rounded(down * self.shift),
            right=_rounded(right * self.shift),
        )


def _rounded(amount: float) -> float:
    """Round for the manifest. Adding 0.0 turns a negative zero into a plain one."""
    return round(amount, 4) + 0.0
