"""Giving a pasted defect the light of its new place, so that it differs from its surroundings as the real one does."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

_MAX_GAIN = 2.0
_OPAQUE = 0.25  # what differs this much from the surface is the defect's own colour, and not a tint of the surface's
_RIM = 3  # pixels
_OUTLIERS = 0.03
_TONE_WIDTH = 0.2  # of the range between the extremes
_EDGE = 0.2  # surroundings whose two tones are this far apart hold an edge, such as a part's outline


@dataclass(frozen=True, eq=False)
class Tones:
    """The darkest and the brightest colour round a defect."""

    dark: Tensor
    bright: Tensor

    @classmethod
    def around(cls, pixels: Tensor, mask: Tensor) -> "Tones":
        """Measure a picture outside a mask, and outside the faint rim that a mask often misses."""
        outside = torch.from_numpy(~ndimage.maximum_filter(mask.numpy(), 2 * _RIM + 1))
        pixels = pixels[outside] if outside.any() else pixels.flatten(0, 1)
        pixels = pixels[:: 1 + len(pixels) // 50_000]
        brightness = pixels.mean(1)
        darkest, brightest = brightness.quantile(torch.tensor([_OUTLIERS, 1 - _OUTLIERS]))
        # A tone is all that is near an extreme, so that it does not depend on how much of it there is.
        near = _TONE_WIDTH * (brightest - darkest)
        dark = pixels[brightness <= darkest + near]
        bright = pixels[brightness >= brightest - near]
        return cls(dark.median(0).values, bright.median(0).values)

    @property
    def range(self) -> float:
        return float((self.bright - self.dark).mean())

    def at(self, positions: Tensor) -> Tensor:
        """The colours at (H, W, 1) positions from 0, the dark tone, to 1, the bright one."""
        return self.dark.lerp(self.bright, positions)

    def position(self, pixels: Tensor) -> Tensor:
        return ((pixels.mean(-1, keepdim=True) - self.dark.mean()) / self.range).clamp(0, 1)


def relit(defect: Tensor, old_surface: Tensor, old_tones: Tones, photo: Tensor, mask: Tensor) -> Tensor:
    """Relight a warped `defect` for its `mask` on a good `photo`. `old_surface` is what the real defect covered.

    On one surface, the light is read from the smooth fill under each pixel. Beside an edge, that fill would mix the
    part with its backdrop. There each pixel takes the light of the tone that it is most like.
    """
    if mask.all():
        return defect
    if old_tones.range < _EDGE:
        return _moved(defect, old_surface, inpaint_smoothly(photo, mask))
    new_tones = Tones.around(photo, mask)
    if new_tones.range > old_tones.range / 2:
        positions = old_tones.position(defect)
        return _moved(defect, old_tones.at(positions), new_tones.at(positions))
    # The real defect lay at an edge, but this one lies on one surface: the nearer of the two old ones.
    new_surface = inpaint_smoothly(photo, mask)
    nearer = old_tones.position(new_surface.mean((0, 1), keepdim=True)).round()
    return _moved(defect, old_tones.at(nearer).expand_as(defect), new_surface)


def _moved(defect: Tensor, old_surface: Tensor, new_surface: Tensor) -> Tensor:
    """Scale the defect by the surfaces' brightness. Where it is faint, the new surface's colour shows through."""
    old_brightness = old_surface.mean(2, keepdim=True)
    new_brightness = new_surface.mean(2, keepdim=True)
    gain = ((new_brightness + 0.05) / (old_brightness + 0.05)).clamp(1 / _MAX_GAIN, _MAX_GAIN)
    # A glint on a dark surface would burn out under the whole gain of a bright one.
    is_brighter = defect.mean(2, keepdim=True) > old_brightness
    gain = torch.where(is_brighter, gain.sqrt(), gain)
    difference = defect - old_surface
    opacity = (difference.abs().amax(2, keepdim=True) / _OPAQUE).clamp(max=1)
    old_colour = new_brightness + gain * (old_surface - old_brightness)
    return new_surface.lerp(old_colour, opacity) + gain * difference


def inpaint_smoothly(pixels: Tensor, mask: Tensor) -> Tensor:
    """Fill the mask from the pixels round it, by push-pull interpolation on an image pyramid."""

    def halved(values: Tensor) -> Tensor:
        return F.avg_pool2d(F.pad(values, (1, 1, 1, 1), "replicate"), 3, 2)

    def fill(sums: Tensor, weights: Tensor) -> Tensor:
        if weights.min() > 0 or weights.numel() == 1:
            return sums / weights.clamp(min=1e-6)
        coarse = F.interpolate(fill(halved(sums), halved(weights)), sums.shape[2:], mode="bilinear")
        trust = (2 * weights).clamp(max=1)
        return trust * sums / weights.clamp(min=1e-6) + (1 - trust) * coarse

    known = (~mask).float()[None, None]
    return fill(pixels.permute(2, 0, 1)[None] * known, known)[0].permute(1, 2, 0)
