"""Giving a pasted defect the light of its new place, so that it differs from its surroundings as the real one does."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..placement.raster import dilated, quantiles, values_at

_MAX_GAIN = 2.0
_OPAQUE = 0.25  # what differs this much from the surface is the defect's own colour, and not a tint of the surface's
_RIM = 3  # pixels
_UNSURE = 0.05  # beside an edge, a gain is only known to within this share, so that much of it is left out
_BLACK = 0.05
_SURFACE_SHARE = 0.12  # a tone with a smaller share of the surroundings is no surface
_OUTLIERS = 0.03
_TONE_WIDTH = 0.2  # of the range between the extremes
_EDGE = 0.2  # surroundings whose two tones are this far apart hold an edge, such as a part's outline


@dataclass(frozen=True, eq=False)
class Tones:
    """The darkest, the median and the brightest colour round a defect, and the shares that have each extreme."""

    dark: Tensor
    median: Tensor
    bright: Tensor
    dark_share: float
    bright_share: float

    @classmethod
    def around(cls, pixels: Tensor, mask: Tensor) -> "Tones":
        """Measure a picture outside a mask, and outside the faint rim that a mask often misses."""
        outside = ~dilated(mask.numpy(), 2 * _RIM + 1)
        channels = values_at(pixels, outside if outside.any() else ~outside, 50_000).numpy().T
        brightness = channels.mean(0)
        darkest, brightest = quantiles(brightness, [_OUTLIERS, 1 - _OUTLIERS])
        # A tone is all that is near an extreme, so that it does not depend on how much of it there is.
        near = _TONE_WIDTH * (brightest - darkest)
        dark = channels.compress(brightness <= darkest + near, axis=1)
        bright = channels.compress(brightness >= brightest - near, axis=1)
        low, median, high = (torch.from_numpy(quantiles(one, [0.5])[0]) for one in (dark, channels, bright))
        return cls(low, median, high, dark.shape[1] / len(brightness), bright.shape[1] / len(brightness))

    @property
    def range(self) -> float:
        return float((self.bright - self.dark).mean())

    @property
    def has_two_surfaces(self) -> bool:
        return self.range >= _EDGE and min(self.dark_share, self.bright_share) >= _SURFACE_SHARE

    def position(self, pixels: Tensor) -> Tensor:
        """How bright each pixel is, from 0 for the dark tone to 1 for the bright one."""
        return ((pixels.mean(-1, keepdim=True) - self.dark.mean()) / self.range).clamp(0, 1)


def relit(defect: Tensor, old_surface: Tensor, old: Tones, photo: Tensor, mask: Tensor) -> Tensor:
    """Relight a warped `defect` for its `mask` on a good `photo`.

    `old_surface` is the smooth fill of what the real defect covered, and `old` the tones round it.
    On one surface, the light is read from the two fills. Beside an edge, a fill would mix the part with its backdrop.
    """
    if mask.all():
        return defect
    new = Tones.around(photo, mask)
    if old.range >= _EDGE and new.range > old.range / 2:
        return defect * F.softshrink(_gain_by_tone(defect, old, new).log(), _UNSURE).exp()
    new_surface = inpaint_smoothly(photo, mask)
    if old.has_two_surfaces:
        # The real defect lay at an edge, but this one lies on one surface. It came from the more similar of the two.
        old_surface = old.dark.lerp(old.bright, old.position(new.median).round()).expand_as(defect)
    return _moved(defect, old_surface, new_surface)


def _gain(old: Tensor, new: Tensor) -> Tensor:
    """The ratio of two colours' brightness. Near black it tends to 1, since noise would decide it there."""
    ratio = (new.mean(-1, keepdim=True) + _BLACK) / (old.mean(-1, keepdim=True) + _BLACK)
    return ratio.clamp(1 / _MAX_GAIN, _MAX_GAIN)


def _gain_by_tone(defect: Tensor, old: Tones, new: Tones) -> Tensor:
    """Each pixel takes the light of the tone that it is most like. Glints and specks are too rare to be trusted."""
    gains = []
    if min(old.dark_share, new.dark_share) >= _SURFACE_SHARE:
        gains.append(_gain(old.dark, new.dark))
    if min(old.bright_share, new.bright_share) >= _SURFACE_SHARE:
        gains.append(_gain(old.bright, new.bright))
    if not gains:
        return _gain(old.median, new.median)
    towards_bright = (0.5 + 2.5 * (old.position(defect) - 0.5)).clamp(0, 1)
    return gains[0].lerp(gains[-1], towards_bright)


def _moved(defect: Tensor, old_surface: Tensor, new_surface: Tensor) -> Tensor:
    """Scale the defect by the surfaces' brightness. Where it is faint, the new surface's colour shows through."""
    old_brightness = old_surface.mean(2, keepdim=True)
    new_brightness = new_surface.mean(2, keepdim=True)
    gain = _gain(old_surface, new_surface)
    # A glint on a dark surface would burn out under the whole gain of a bright one.
    is_brighter = defect.mean(2, keepdim=True) > old_brightness
    gain = gain.lerp(gain.sqrt(), is_brighter.float())
    difference = defect - old_surface
    opacity = (difference.abs().amax(2, keepdim=True) / _OPAQUE).clamp(max=1)
    old_colour = new_brightness + gain * (old_surface - old_brightness)
    return new_surface.lerp(old_colour, opacity) + gain * difference


def inpaint_smoothly(pixels: Tensor, mask: Tensor) -> Tensor:
    """Fill the mask from the pixels round it, by push-pull interpolation on an image pyramid."""

    def halved(values: Tensor) -> Tensor:
        padded = F.pad(values, (1, 1, 1, 1), "replicate")
        rows = padded[:, :, :-2:2] + padded[:, :, 1:-1:2] + padded[:, :, 2::2]
        return (rows[..., :-2:2] + rows[..., 1:-1:2] + rows[..., 2::2]) / 9

    def fill(sums: Tensor, weights: Tensor) -> Tensor:
        if weights.min() > 0 or weights.numel() == 1:
            return sums / weights.clamp(min=1e-6)
        coarse = F.interpolate(fill(halved(sums), halved(weights)), sums.shape[2:], mode="bilinear")
        trust = (2 * weights).clamp(max=1)
        return coarse.mul_(1 - trust).addcmul_(sums, trust / weights.clamp(min=1e-6))

    known = (~mask).float()[None, None]
    return fill(pixels.permute(2, 0, 1)[None] * known, known)[0].permute(1, 2, 0)
