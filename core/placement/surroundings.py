"""Describes the kind of place where a real defect lay, and scores how like it each place on a good photo is."""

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
from .outline import Outline, pick_points, turned
from .part import View
from .raster import Array, Map, Raster, frame_depth, grown, map_size, pixel_centres, signed_depth

_LANDMARKS = 72

# These weights put the other features in the units of a colour's CIELAB distance.
_EDGE_WEIGHT = 12.0  # for being on the part or off it
_DEPTH_WEIGHT = 30.0  # for being at its edge or in its middle
_GRAIN_WEIGHT = 6.0  # for lying along its grain
_DEPTH_FEATURE = 1  # the depth's place among a landmark's features

_OTHER_SURFACE = 10.0  # the CIELAB distance from which two colours belong to different surfaces
_LARGE_PART = 0.03  # of the frame


@dataclass(frozen=True, eq=False)
class AllowedRegion:
    """The region of a photo of `size` in which a defect may lie.

    `depth` is a coarse map of the distance in pixels from the region's edge, positive inside. A region that the user
    gave also keeps its `exact` mask.
    """

    depth: Raster
    size: tuple[int, int]
    exact: Tensor | None = None

    @classmethod
    def of_mask(cls, mask: Tensor) -> "AllowedRegion":
        """Make the region from a user's mask, which has the photo's size and is not empty."""
        top, left, bottom, right = bounds(mask)
        margin = 2 + max(bottom - top, right - left) / 64
        box = grown((slice(top, bottom), slice(left, right)), margin, mask.shape)
        cells = touched(mask[box], map_size(box)).numpy()
        depth = torch.from_numpy(_depth_in_pixels(cells, box)).float()
        return cls(Raster(depth[None], box), (mask.shape[0], mask.shape[1]), mask)

    @cached_property
    def cells(self) -> Tensor:
        """The centres of the map's cells that lie in the region, as (N, 2) points of the photo."""
        return self.depth.centres(self.depth.values[0].numpy() > 0)

    def depth_at(self, points: Tensor) -> Tensor:
        """Return how many pixels inside both the region and the photo each point lies. Outside, it is negative."""
        return torch.minimum(self.depth.at(points)[0], frame_depth(points, self.size))

    def holds(self, box: Box, margin: float) -> Tensor:
        """Return whether each pixel of a box within the photo is allowed.

        A user's mask is followed exactly. With a detected outline, a pixel must lie `margin` cells inside it.
        """
        if self.exact is not None:
            return self.exact[box]
        return self.depth.at(pixel_centres(box))[0] > margin * float(self.depth.cell[0])


class SurfaceMap:
    """The features of a photo by which places are compared, given what counts as its part. None is the whole frame.

    The channels of `features` are the depth in the part, three of colour relative to the part's median, and two of
    grain. `room` is the part as an allowed region.
    """

    def __init__(self, view: View, part: Map | None) -> None:
        self.has_part = part is not None
        region = np.ones(view.defect.shape, bool) if part is None else part
        depth = _depth_in_pixels(region, view.box)
        self.deepest = float(depth.max())
        colours = view.colours - np.median(view.colours[region][::7], axis=0)
        grain = [_GRAIN_WEIGHT * component for component in view.grain]
        self.features = view.raster(depth, *np.moveaxis(colours, 2, 0), *grain)
        self.room = AllowedRegion(view.raster(depth), view.size)


class Surroundings:
    """What lay round a real defect: landmarks in its outline's frame, and the features of its photo at each of them."""

    def __init__(self, photo: Photo, mask: Tensor, outline: Outline) -> None:
        view = View.of(photo, mask)
        distance: Array = ndimage.distance_transform_edt(~view.defect)  # in cells, from the defect
        if _is_rest_of_defect(view, distance):
            view.part = None
        # A defect that is nowhere near what stands out lies on a sheet, and what stands out is only the sheet's print.
        self._on_backdrop = view.part is not None and not view.part[distance <= 2].any()
        self._has_part = view.part is not None and not self._on_backdrop
        # A part in the backdrop's own hue looks like a shadow, so there shadows cannot be told from the part.
        nearby = distance < 6
        self._tells_shadows = view.part is None or (self._has_part and view.shadow[view.part & nearby].mean() < 0.5)
        self._surface_colour = np.median(view.colours[nearby], axis=0)

        surface = SurfaceMap(view, self._without_shadow(view) if self._has_part else None)
        cell = float(surface.features.cell[0])
        reach = cell * max(6, 0.5 * math.sqrt(view.defect.sum()))  # how many pixels out the landmarks lie
        self._softness = reach / 3

        edge = outline.pose.forward(outline.edge)[None]
        self._at_frame = bool(frame_depth(edge, photo.size).min() < 0.8 * reach)
        self.overhangs = bool(surface.room.depth_at(edge).min() < 2 * cell)
        """Whether the defect reached the edge of its part or photo, as a chip does."""

        ring = _ring(view.defect, surface.features, width=math.ceil(reach / cell))
        on_photo = frame_depth(ring, photo.size) > 0
        if not self._at_frame and on_photo.any():
            ring = ring[on_photo]
        points = pick_points(ring, _LANDMARKS)
        self._landmarks = outline.pose.backward(points)
        self._real_features = self._describe(surface, points[None], torch.tensor([outline.pose.angle]), mirror=1)
        self._weights = _landmark_weights(points, photo.size)

    def parts(self, view: View) -> Sequence[Map | None]:
        """Return the candidates for the part on a good photo, the best first. None stands for the whole frame."""
        if view.part is None or self._on_backdrop:
            return [None]
        # Where the real defect lay on a texture, something small on the same texture is a speck, and not a part.
        box_area = math.prod(side.stop - side.start for side in view.box)
        is_small = view.part.mean() * box_area / math.prod(view.size) < _LARGE_PART
        if not self._has_part and is_small and math.dist(view.backdrop, self._surface_colour) < _OTHER_SURFACE:
            return [None]
        lit = self._without_shadow(view)
        return [view.part] if lit is view.part else [lit, view.part]

    def _without_shadow(self, view: View) -> Map | None:
        """Return the part less its shadow, or `view.part` itself if no shadow can be told or little would be left."""
        if view.part is None or not (self._tells_shadows and view.shadow[view.part].any()):
            return view.part
        lit = ndimage.binary_fill_holes(view.part & ~view.shadow) & view.part
        return lit if lit.sum() > view.part.sum() / 10 else view.part

    def unlikeness(self, surface: SurfaceMap, stretch: Tensor, angles: Tensor, centres: Tensor) -> Tensor:
        """Lay the landmarks on a photo in N poses, and return each pose's mean squared difference from the real one."""
        points = turned(self._landmarks * stretch, angles) + centres[:, None]
        features = self._describe(surface, points, angles, mirror=math.copysign(1, stretch[1]))
        errors = features.sub_(self._real_features).square_().mul_(self._weights).sum(2)  # (features, poses)
        if not (self._has_part and surface.has_part):
            errors[_DEPTH_FEATURE] = 0
        return errors.sum(0)

    def _describe(self, surface: SurfaceMap, points: Tensor, angles: Tensor, mirror: float) -> Tensor:
        """Return (7, poses, landmarks) features: on or off the part, depth in it, three of colour and two of grain."""
        depth, *colour, grain_cos, grain_sin = surface.features.at(points)
        from_edge = torch.minimum(depth, frame_depth(points, surface.room.size)) if self._at_frame else depth
        on_part = _EDGE_WEIGHT * torch.tanh(from_edge / self._softness)
        relative_depth = _DEPTH_WEIGHT * depth / surface.deepest
        # Turn the grain into the outline's frame. It is stored at twice its angle, so it turns twice as far.
        doubled = 2 * angles[:, None]
        cos, sin = doubled.cos(), doubled.sin()
        turned_cos = cos * grain_cos + sin * grain_sin
        turned_sin = mirror * (cos * grain_sin - sin * grain_cos)
        return torch.stack([on_part, relative_depth, *colour, turned_cos, turned_sin])


def _depth_in_pixels(region: Map, box: Box) -> Array:
    """Return the signed depth in a region whose map covers `box`, in the photo's pixels."""
    return signed_depth(region) * (box[0].stop - box[0].start) / len(region)


def _is_rest_of_defect(view: View, distance: Array) -> bool:
    """Return whether the view's part is only what the mask left of the defect, as happens on a plain texture."""
    if view.part is None:
        return False
    beside_defect = distance < 4 + math.sqrt(view.defect.sum()) / 2
    quarter = view.part.sum() / 4
    return bool(view.part[~beside_defect].sum() < quarter < view.defect.sum())


def _ring(defect: Map, raster: Raster, width: int) -> Tensor:
    """Return the centres of the cells up to `width` cells from the defect, less those that touch it.

    The ring goes on beyond the edge of the map.
    """
    distance = ndimage.distance_transform_edt(~np.pad(defect, width))
    return raster.centres((distance > 1) & (distance <= width)) - width * raster.cell


def _landmark_weights(points: Tensor, size: tuple[int, int]) -> Tensor:
    """Return (7, 1, landmarks) weights that sum to 1 for each feature. Off the photo, only the first feature counts."""
    on_photo = (frame_depth(points, size) > 0).float()
    weights = on_photo.repeat(7, 1)
    weights[0] = 1
    return F.normalize(weights, p=1, dim=1)[:, None]
