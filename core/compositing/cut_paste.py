"""Cut-paste: the real defect, warped into a target mask at the photo's full resolution and relit for its new place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from scipy import ndimage
from skimage.morphology import skeletonize
from torch import Tensor

from ..data.photos import Box, Photo, is_grey, rgb
from ..placement.outline import Outline
from ..placement.raster import Raster, grown, nearest_inside, pixel_centres
from ..placement.search import TargetMask
from ..settings import Settings, setting
from .blend import fade

MARGIN = 6
"""The pixels of surface round a defect from which its lighting is read."""

_MAX_GAIN = 2.0
_OPAQUE = 0.25  # what differs this much from the surface is the defect's own colour, and not a tint of the surface's
_FEATHER = 2.0
_THIN = 4  # pixels from edge to middle


@dataclass(frozen=True)
class Jitter:
    """How one pasted defect differs from the real one. The default is not at all.

    `strength` multiplies its difference from the surface. `tint` is added to its colour, in units of its contrast.
    """

    strength: float = 1.0
    tint: tuple[float, float, float] = (0.0, 0.0, 0.0)


class JitterConfig(Settings):
    """How far a pasted defect may stray from the real one."""

    strength: float = setting(
        1.15,
        "The most by which its contrast with the surface is multiplied or divided. 1 keeps the real contrast.",
        minimum=1.0,
        maximum=4.0,
        step=0.05,
    )
    tint: float = setting(
        0.02,
        "The deviation of a random shift in its colour, as a share of its contrast. 0 keeps the real colour.",
        minimum=0.0,
        maximum=1.0,
        step=0.01,
    )

    def draw(self, rng: Generator) -> Jitter:
        brightness = rng.normal()
        hue = rng.normal(0, 2 / 3, 3)
        red, green, blue = (self.tint * (brightness + hue)).tolist()
        return Jitter(self.strength ** rng.uniform(-1, 1), (red, green, blue))


class SourcePatch:
    """A real defect's pixels, and the surface as it would be without them. Both are continued past its edge."""

    def __init__(self, photo: Photo, mask: Tensor) -> None:
        self._outline = Outline(mask)
        box = grown(self._outline.box, MARGIN, photo.size)
        pixels = rgb(photo.pixels(box))
        inside = mask[box]
        surface = inpaint_smoothly(pixels, inside)
        self.contrast = float((pixels - surface)[inside].abs().amax(1).mean())
        """The defect's mean difference from its surface, in the channel that differs most."""
        self._inside = inside.numpy()
        continued = torch.cat([pixels, surface], dim=2)[nearest_inside(self._inside)]
        self._raster = Raster(continued.permute(2, 0, 1).contiguous(), box)

    def pasted(self, photo: Photo, box: Box, target: TargetMask, jitter: Jitter) -> Tensor:
        """The pixels of one box of a good photo, with this defect in the target mask."""
        pixels = photo.pixels(box)
        local_target = tuple(
            slice(side.start - origin.start, side.stop - origin.start)
            for side, origin in zip(target.box, box, strict=True)
        )
        near = grown((local_target[0], local_target[1]), MARGIN, pixels.shape[:2])
        rows, columns = (
            slice(side.start + origin.start, side.stop + origin.start) for side, origin in zip(near, box, strict=True)
        )
        mask = target.within((rows, columns))
        original = rgb(pixels)[near]

        defect, old_surface = self._warped(target, (rows, columns), mask)
        defect = _relit(defect, old_surface, inpaint_smoothly(original, mask))
        change = jitter.strength * (defect + self.contrast * torch.tensor(jitter.tint) - original)
        if is_grey(pixels):
            change = change.mean(2, keepdim=True)
        change = (original + change).clamp(0, 1) - original
        change = change * fade(mask, _FEATHER)[..., None]
        pixels[near][..., :3] += change[..., : pixels.shape[2]]
        return pixels

    def _warped(self, target: TargetMask, box: Box, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The defect and its old surface, as the target's warp lays them on one box of the good photo."""
        points = target.warp.backward(pixel_centres(box)) * self._outline.spread / target.outline.spread
        points = self._outline.pose.forward(points.flatten(0, 1)).view(points.shape)
        has_own_shape = target.outline.box == self._outline.box and target.outline.area == self._outline.area
        if not has_own_shape:
            points = self._pulled_inside(points, mask)
        defect, surface = self._raster.at(points, "bicubic").permute(1, 2, 0).chunk(2, dim=2)
        return defect, surface

    def _pulled_inside(self, points: Tensor, mask: Tensor) -> Tensor:
        """Another shape misses a thin or hollow defect in places. There it reads the defect as deep as it is itself."""
        middle, radius, inside = self._ridge.at(points, "nearest").permute(1, 2, 0).split([2, 1, 1], dim=2)
        depth = torch.from_numpy(_depth(mask.numpy())[..., None]).float()
        moved = middle + F.normalize(points - middle, dim=2) * (radius - 1) * (1 - depth / depth.max())
        return torch.where((inside > 0) & (radius > _THIN), points, moved)

    @cached_property
    def _ridge(self) -> Raster:
        """For each place: the nearest point of the defect's middle line, the depth there, and whether it is inside."""
        depth = _depth(self._inside)
        nearest = nearest_inside(skeletonize(self._inside) | (depth == depth.max()))
        places = [index + side.start + 0.5 for index, side in zip(nearest, self._raster.box, strict=True)]
        return Raster(torch.from_numpy(np.stack([*places, depth[nearest], self._inside])).float(), self._raster.box)


def _depth(mask: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]


def _relit(defect: Tensor, old_surface: Tensor, new_surface: Tensor) -> Tensor:
    """Scale the defect by the surfaces' brightness. Where it is faint, the new surface's colour shows through."""
    gain = (new_surface.mean(2, keepdim=True) + 0.02) / (old_surface.mean(2, keepdim=True) + 0.02)
    gain = gain.clamp(1 / _MAX_GAIN, _MAX_GAIN)
    opacity = ((defect - old_surface).abs().amax(2, keepdim=True) / _OPAQUE).clamp(max=1)
    return gain * defect + (new_surface - gain * old_surface) * (1 - opacity)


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
