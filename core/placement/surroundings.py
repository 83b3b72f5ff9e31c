"""The kind of place where a real defect lay, and how like it each place on a good photo is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..data.masks import bounds
from ..data.photos import Box, Photo
from ..diffusion.cells import touched
from .outline import Outline, turned
from .part import View
from .raster import Array, Map, Raster, frame_depth, grown, map_size, pixel_centres, signed_depth

_LANDMARKS = 72
# In the units of a colour's CIELAB distance: being on the part or off it, at its edge or its middle, along its grain.
_EDGE_WEIGHT, _DEPTH_WEIGHT, _GRAIN_WEIGHT = 12.0, 30.0, 6.0
_OTHER_SURFACE = 10.0
_LARGE_PART = 0.03  # of the frame


@dataclass(frozen=True, eq=False)
class AllowedRegion:
    """Where on a photo of `size` a defect may lie. `depth` is pixels from its edge; a user's region is `exact` too."""

    depth: Raster
    size: tuple[int, int]
    exact: Tensor | None = None

    @classmethod
    def of_mask(cls, mask: Tensor) -> "AllowedRegion":
        top, left, bottom, right = bounds(mask)
        box = grown((slice(top, bottom), slice(left, right)), 2 + max(bottom - top, right - left) / 64, mask.shape)
        cells = touched(mask[box], map_size(box)).numpy()
        depth = signed_depth(cells) * (box[0].stop - box[0].start) / len(cells)
        return cls(Raster(torch.from_numpy(depth).float()[None], box), (mask.shape[0], mask.shape[1]), mask)

    @cached_property
    def cells(self) -> Tensor:
        return self.depth.centres(self.depth.values[0].numpy() > 0)

    def depth_at(self, points: Tensor) -> Tensor:
        return torch.minimum(self.depth.at(points)[0], frame_depth(points, self.size))

    def holds(self, box: Box, margin: float) -> Tensor:
        """For each pixel of a box within the photo. An outline that was found is kept `margin` cells off."""
        if self.exact is not None:
            return self.exact[box]
        return self.depth.at(pixel_centres(box))[0] > margin * float(self.depth.cell[0])


class SurfaceMap:
    """A photo as one site sees it: its colours, its grain, and how deep in the part each place lies."""

    def __init__(self, view: View, part: Map | None) -> None:
        self.has_part = part is not None
        region = np.ones(view.defect.shape, bool) if part is None else part
        depth = signed_depth(region) * (view.box[0].stop - view.box[0].start) / len(region)
        self.deepest = float(depth.max())
        colours = view.colours - np.median(view.colours[region][::7], axis=0)
        self.features = view.field(depth, *np.moveaxis(colours, 2, 0), *(_GRAIN_WEIGHT * part for part in view.grain))
        self.room = AllowedRegion(view.field(depth), view.size)


class Surroundings:
    """Landmarks round a real defect, in its outline's frame, and what was seen at each."""

    def __init__(self, photo: Photo, mask: Tensor, outline: Outline) -> None:
        view = View.of(photo, mask)
        distance: Array = ndimage.distance_transform_edt(~view.defect)
        beside = distance < 4 + math.sqrt(view.defect.sum()) / 2
        if view.part is not None and view.part[~beside].sum() < view.part.sum() / 4 < view.defect.sum():
            view.part = None  # on a plain texture, all that stands out is what the mask left of the defect
        # A defect that is nowhere near what stands out lies on a sheet, and that is only its print.
        self._on_backdrop = view.part is not None and not view.part[distance <= 2].any()
        self._has_part = view.part is not None and not self._on_backdrop
        # A part in the backdrop's own hue looks like a shadow, so there shadows cannot be told.
        self._tells_shadows = view.part is None or (
            self._has_part and view.shadow[view.part & (distance < 6)].mean() < 0.5
        )
        self._surface = np.median(view.colours[distance < 6], axis=0)
        ground = SurfaceMap(view, self._part(view) if self._has_part else None)
        cell = float(ground.features.cell[0])
        reach = cell * max(6, 0.5 * math.sqrt(view.defect.sum()))
        self._softness = reach / 3

        edge = outline.pose.forward(outline.edge)[None]
        self._at_frame = bool(frame_depth(edge, photo.size).min() < 0.8 * reach)
        self.overhangs = bool(ground.room.depth_at(edge).min() < 2 * cell)
        """Whether the defect reached the edge of its part or photo, as a chip does."""

        spare = math.ceil(reach / cell)
        round_it = ndimage.distance_transform_edt(~np.pad(view.defect, spare))
        ring = ground.features.centres((round_it > 1) & (round_it <= spare)) - spare * ground.features.cell
        if not self._at_frame and (seen := frame_depth(ring, photo.size) > 0).any():
            ring = ring[seen]
        points = ring[torch.randperm(len(ring), generator=torch.Generator().manual_seed(0))[:_LANDMARKS]]
        self._landmarks = outline.pose.backward(points)
        self._seen = self._describe(ground, points[None], torch.tensor([outline.pose.angle]), 1)
        in_frame = (frame_depth(points, photo.size) > 0).float()
        self._weights = F.normalize(torch.stack([torch.ones_like(in_frame), *[in_frame] * 6]), 1, 1)[:, None]

    def parts(self, view: View) -> Sequence[Map | None]:
        """What counts as the part on a good photo, the best first. None is the whole frame."""
        if view.part is None or self._on_backdrop:
            return [None]
        # Where the real defect lay on a texture, something small on the same texture is a speck, and no part.
        share = view.part.mean() * math.prod(side.stop - side.start for side in view.box) / math.prod(view.size)
        if not self._has_part and share < _LARGE_PART and math.dist(view.backdrop, self._surface) < _OTHER_SURFACE:
            return [None]
        lit = self._part(view)
        return [view.part] if lit is view.part else [lit, view.part]

    def _part(self, view: View) -> Map | None:
        if view.part is None or not (self._tells_shadows and view.shadow[view.part].any()):
            return view.part
        lit = ndimage.binary_fill_holes(view.part & ~view.shadow) & view.part
        return lit if lit.sum() > view.part.sum() / 10 else view.part

    def unlikeness(self, ground: SurfaceMap, stretch: Tensor, angles: Tensor, centres: Tensor) -> Tensor:
        """For each of N ways to lay the landmarks on a photo: their mean squared difference from the real ones."""
        points = turned(self._landmarks * stretch, angles) + centres[:, None]
        found = self._describe(ground, points, angles, math.copysign(1, stretch[1]))
        errors = found.sub_(self._seen).square_().mul_(self._weights).sum(2)
        errors[1] *= self._has_part and ground.has_part
        return errors.sum(0)

    def _describe(self, ground: SurfaceMap, points: Tensor, angles: Tensor, mirror: float) -> Tensor:
        depth, *colour, first, second = ground.features.at(points)
        edge = torch.minimum(depth, frame_depth(points, ground.room.size)) if self._at_frame else depth
        shape = _EDGE_WEIGHT * torch.tanh(edge / self._softness), _DEPTH_WEIGHT * depth / ground.deepest
        cos, sin = (2 * angles[:, None]).cos(), (2 * angles[:, None]).sin()
        return torch.stack([*shape, *colour, cos * first + sin * second, mirror * (cos * second - sin * first)])
