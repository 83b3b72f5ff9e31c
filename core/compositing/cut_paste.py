"""The real defect, warped into a target mask at full resolution: where a seeded start begins."""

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
from ..methods.settings import JitterConfig
from ..placement.outline import Outline
from ..placement.raster import Raster, grown, nearest_inside, pixel_centres
from ..placement.search import TargetMask
from .blend import fade

_MARGIN = 6
_MAX_GAIN = 2.0
_OPAQUE = 0.25  # what differs this much from the surface is the defect's own colour, and not a tint of the surface's
_FEATHER = 2.0
_THIN = 4  # pixels from edge to middle


@dataclass(frozen=True)
class Jitter:
    """How one warped defect differs from the real one. The default is not at all."""

    strength: float = 1.0  # of its difference from the surface
    tint: tuple[float, float, float] = (0.0, 0.0, 0.0)  # added to its colour, in units of its contrast
    redrawn: float = 1.0  # the share of the model's change that is kept

    @classmethod
    def draw(cls, variety: JitterConfig, rng: Generator) -> "Jitter":
        red, green, blue = (variety.tint * (rng.normal() + rng.normal(0, 2 / 3, 3))).tolist()
        return cls(variety.strength ** rng.uniform(-1, 1), (red, green, blue), max(rng.uniform(variety.redrawn, 1), 0))


class SourcePatch:
    """A real defect's pixels, and the surface as it would be without them. Both go on past the defect's edge."""

    def __init__(self, photo: Photo, mask: Tensor) -> None:
        self._outline = Outline(mask)
        box = grown(self._outline.box, _MARGIN, photo.size)
        pixels, inside = rgb(photo.pixels(box)), mask[box]
        surface = smooth_over(pixels, inside)
        self.contrast = float((pixels - surface)[inside].abs().amax(1).mean())
        both = torch.cat([pixels, surface], dim=2)[nearest_inside(inside.numpy())]
        self._inside = inside.numpy()
        self._field = Raster(both.permute(2, 0, 1).contiguous(), box)

    def warped_into(self, photo: Tensor, box: Box, spot: TargetMask, look: Jitter) -> Tensor:
        """A copy of `photo`, which is that `box` of a whole one, with the defect under the new surface's light."""
        origin = box[0].start, box[1].start
        local = tuple(slice(side.start - at, side.stop - at) for side, at in zip(spot.box, origin, strict=True))
        near = grown((local[0], local[1]), _MARGIN, photo.shape[:2])
        rows, columns = (slice(side.start + at, side.stop + at) for side, at in zip(near, origin, strict=True))
        mask, original = spot.within((rows, columns)), rgb(photo)[near]

        points = spot.warp.backward(pixel_centres((rows, columns))) * self._outline.spread / spot.outline.spread
        points = self._outline.pose.forward(points.flatten(0, 1)).view(points.shape)
        if spot.outline.box != self._outline.box or spot.outline.area != self._outline.area:
            points = self._drawn_in(points, mask)
        defect, was = self._field.at(points, "bicubic").permute(1, 2, 0).chunk(2, dim=2)
        surface = smooth_over(original, mask)
        gain = (surface.mean(2, keepdim=True) + 0.02) / (was.mean(2, keepdim=True) + 0.02)
        gain = gain.clamp(1 / _MAX_GAIN, _MAX_GAIN)
        own = ((defect - was).abs().amax(2, keepdim=True) / _OPAQUE).clamp(max=1)
        defect = gain * defect + (surface - gain * was) * (1 - own)
        change = look.strength * (defect + self.contrast * torch.tensor(look.tint) - original)
        if is_grey(photo):
            change = change.mean(2, keepdim=True)
        change = ((original + change).clamp(0, 1) - original) * fade(mask, _FEATHER)[..., None]
        pixels = photo.clone()
        pixels[near][..., :3] += change[..., : photo.shape[2]]
        return pixels

    @cached_property
    def _ridge(self) -> Raster:
        """For each place: the nearest point of the defect's middle line, the depth there, and whether it is inside."""
        depth = ndimage.distance_transform_edt(np.pad(self._inside, 1))[1:-1, 1:-1]
        nearest = nearest_inside(skeletonize(self._inside) | (depth == depth.max()))
        places = [index + side.start + 0.5 for index, side in zip(nearest, self._field.box, strict=True)]
        return Raster(torch.from_numpy(np.stack([*places, depth[nearest], self._inside])).float(), self._field.box)

    def _drawn_in(self, points: Tensor, mask: Tensor) -> Tensor:
        """Another shape misses a thin or hollow defect in places. There it reads the defect as deep as it is itself."""
        found = self._ridge.at(points, "nearest").permute(1, 2, 0)
        middle, radius, inside = found.split([2, 1, 1], dim=2)
        depth = torch.from_numpy(ndimage.distance_transform_edt(np.pad(mask.numpy(), 1))[1:-1, 1:-1, None]).float()
        moved = middle + F.normalize(points - middle, dim=2) * (radius - 1) * (1 - depth / depth.max())
        return torch.where((inside > 0) & (radius > _THIN), points, moved)


def smooth_over(pixels: Tensor, mask: Tensor) -> Tensor:
    """The picture with the mask filled smoothly from round it, coarse to fine."""

    def fill(sums: Tensor, weights: Tensor) -> Tensor:
        if weights.min() > 0 or weights.numel() == 1:
            return sums / weights.clamp(min=1e-6)
        coarse = fill(*(F.avg_pool2d(F.pad(part, (1, 1, 1, 1), "replicate"), 3, 2) for part in (sums, weights)))
        trust = (2 * weights).clamp(max=1)
        return trust * sums / weights.clamp(min=1e-6) + (1 - trust) * F.interpolate(
            coarse, sums.shape[2:], mode="bilinear"
        )

    known = (~mask).float()[None, None]
    return fill(pixels.permute(2, 0, 1)[None] * known, known)[0].permute(1, 2, 0)
