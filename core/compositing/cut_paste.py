"""Cut-paste: the real defect, warped into a target mask at the photo's full resolution and relit for its new place."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from scipy import ndimage
from skimage.morphology import skeletonize
from torch import Tensor

from ..data.photos import Box, Photo, is_grey, planar, rgb
from ..placement.outline import Outline
from ..placement.raster import Raster, grown, nearest_inside, pixel_centres, relative
from ..placement.search import TargetMask
from ..settings import Settings, setting
from .matte import grain, matte
from .recolouring import part_colour, recoloured
from .relighting import Tones, inpaint_smoothly, relit
from .two_tone import TwoTones

MARGIN = 16
"""The pixels of surface round a defect from which its lighting is read."""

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
        pixels = planar(rgb(photo.pixels(box)))
        inside = mask[box]
        surface = inpaint_smoothly(pixels, inside)
        self.contrast = float((pixels - surface)[inside].abs().amax(1).mean())
        """The defect's mean difference from its surface, in the channel that differs most."""
        self._tones = Tones.around(pixels, inside)
        self._part_colour = part_colour(pixels, inside)
        self._grain = grain(pixels, inside)
        self._two_tones = TwoTones.of(pixels)
        self._inside = inside.numpy()
        nearest = np.ravel_multi_index(nearest_inside(self._inside), inside.shape)
        self._raster, self._surface = (
            Raster(torch.from_numpy(one.permute(2, 0, 1).flatten(1).numpy().take(nearest, axis=1)), box)
            for one in (pixels, surface)
        )

    def pasted(self, photo: Photo, box: Box, target: TargetMask, jitter: Jitter) -> Tensor:
        """The pixels of one box of a good photo, with this defect in the target mask."""
        pixels = planar(photo.pixels(box))
        near = grown(relative(target.box, box), MARGIN, pixels.shape[:2])
        rows, columns = (
            slice(side.start + origin.start, side.stop + origin.start) for side, origin in zip(near, box, strict=True)
        )
        mask = target.within((rows, columns))
        original = planar(rgb(pixels)[near])

        colours = self._part_colour, None if self._part_colour is None else part_colour(original, mask)
        defect, old_surface = (recoloured(one, *colours) for one in self._warped(target, (rows, columns), mask))
        change = relit(defect, old_surface, self._tones, original, mask) - original
        opacity = matte(change, mask, math.hypot(self._grain, grain(original, mask)))
        # The tint follows the defect, so that it draws no outline round a faint rim.
        tint = (change.abs().amax(2) * torch.tensor(jitter.tint)[:, None, None]).permute(1, 2, 0)
        change = jitter.strength * (change + tint)
        if is_grey(pixels):
            change = change.mean(2, keepdim=True)
        change = (original + change).clamp(0, 1) - original
        result = pixels.clone()
        result[near][..., :3] += (opacity[..., None] * change)[..., : pixels.shape[2]]
        return self.in_own_tones(pixels, result)

    def in_own_tones(self, good: Tensor, result: Tensor) -> Tensor:
        """If the real defect's photo is thresholded, threshold a defect that was drawn on a good photo too."""
        return result if self._two_tones is None else self._two_tones.snapped(good, result)

    def _warped(self, target: TargetMask, box: Box, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The defect and its old surface, as the target's warp lays them on one box of the good photo."""
        in_frame = target.warp.backward(pixel_centres(box))
        to_source = replace(self._outline.pose, stretch=self._outline.spread / target.outline.spread)
        points = to_source.forward(in_frame.flatten(0, 1)).view(in_frame.shape)
        has_own_shape = target.outline.box == self._outline.box and target.outline.area == self._outline.area
        if not has_own_shape:
            points = self._pulled_inside(points, mask)
        return self._raster.at(points, "bicubic").permute(1, 2, 0), self._surface.at(points).permute(1, 2, 0)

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
