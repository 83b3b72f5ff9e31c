"""Choosing one new defect's pose on a good photo, and drawing its target mask there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from ..data.instances import GAP
from ..data.masks import bounding_box, bounds, box_of
from ..data.photos import Box, Photo, planar, rgb
from .config import Placement
from .outline import Outline, Warp, laid, turned
from .places import Place, PlaceFinder, Survey
from .raster import (
    Array,
    Map,
    Raster,
    dilated,
    grown,
    holes_filled,
    joined_to,
    onto,
    piece_areas,
    quantiles,
    values_at,
    whole,
)
from .surroundings import Surroundings, surface_map

MAX_TURN = 20
"""DriftRemover turns its real defects by up to this many degrees while it learns a token, so boxed shapes do too."""

_ANGLES = 16  # tried in a full turn
_SHRINKING = (1.0, 0.7, 0.5)  # a shape that has no room is tried again at these sizes
_LEAST_KEPT = 0.6  # the share that must remain of a shape that is cut off by an edge
_OVERHANG = 0.3  # the share of its height or width that may lie beyond the frame
_REGION_POSES = 2000  # tried at random in an allowed region
_REGION_DRAWS = 8

# The surroundings recur at a place if at most this share of their variance is left there, plus some for the grain.
_UNEXPLAINED = 0.3
_GRAIN = 0.06**2

_ALONG_GRAIN = math.radians(8)  # how far a defect may stray from its angle to the grain

# A shape may miss its surface's edge by this many pixels. It is then trimmed to where the colour changes this much.
_FRINGE = 2.5
_OTHER_SURFACE = 0.15

_SAME_TONE = 0.05  # how far a surface may be from those under the real defect, and still carry another shape

_SQUASH = 1.12  # the most by which a shape is lengthened as it is narrowed, or the reverse


class Failure(Enum):
    NO_ROOM = "the shape does not fit"
    NO_PLACE = "the real defect's surroundings do not recur"


@dataclass(frozen=True, eq=False)
class TargetMask:
    """Where a new defect goes: a `mask` that covers its tight `box` on a photo, and the outline and warp behind it."""

    mask: Tensor
    box: Box
    outline: Outline
    warp: Warp

    @classmethod
    def cut(cls, mask: Tensor, box: Box, outline: Outline, warp: Warp) -> "TargetMask":
        """Make one from a mask on any box of the photo."""
        top, left, bottom, right = bounds(mask)
        tight = slice(box[0].start + top, box[0].start + bottom), slice(box[1].start + left, box[1].start + right)
        return cls(mask[top:bottom, left:right], tight, outline, warp)

    @classmethod
    def in_place(cls, mask: Tensor) -> "TargetMask":
        """Make one from a mask on a whole photo, exactly where it is."""
        outline = Outline(mask)
        return cls(outline.mask, outline.box, outline, outline.pose)

    def within(self, box: Box) -> Tensor:
        """Return the mask on another box of the photo."""
        return onto(self.mask, self.box, box)


@dataclass(frozen=True, eq=False)
class Search:
    """A search for a place for `outline`, which may be the real defect's own, among the defects already `taken`.

    `upright` is the angle at which the shape counts as not turned. A `boxed` shape's mask is the box round it.
    `labelled` are the boxes of the real defects that the photo shows, and no new defect comes near them.
    The defect lies wholly in the box `within`, if there is one. It must still be as good a place as any on the photo.
    """

    surroundings: Surroundings
    outline: Outline
    upright: float
    photo: Photo
    placement: Placement
    boxed: bool = False
    taken: Sequence[TargetMask] = ()
    labelled: Sequence[Box] = ()
    within: Box | None = None

    def by_surroundings(self, rng: Generator) -> TargetMask | Failure:
        """Put the defect where what lies round the real one recurs."""
        size = self._random_size(rng)
        for shrink in _SHRINKING:
            # A size that suits no place, as a wider gap does a thin track, gives way to the real size.
            varied = self._finder.survey(self._poses(size * shrink, rng), self._has_room)
            places = []
            matches = []
            # A shape that lies wholly on its surface is better than one that an edge cuts off.
            for place in self._finder.find(varied, partial(self._real_survey, shrink), self._is_free, rng):
                places.append(place)
                if self._recurs(place) and self._is_in_bounds(place):
                    matches.append(place)
                    if target := self._target(place.warp, 1.0):
                        return target
            if places and not matches:
                return Failure.NO_PLACE
            for place in matches if self._is_another_shape else ():
                if target := self._target(place.warp, _LEAST_KEPT):
                    return target
            if matches and self.surroundings.contacts:
                return Failure.NO_PLACE
        return Failure.NO_ROOM

    def in_region(self, allowed: Tensor, rng: Generator) -> TargetMask | Failure:
        """Put the defect anywhere that is wholly within a region of the user's."""
        if self.labelled:
            allowed = allowed.clone()
            for labelled in self.labelled:
                allowed[grown(labelled, GAP + 1, allowed.shape)] = False
        if self.within:
            allowed = onto(allowed[self.within], self.within, whole(allowed.shape))
        if not allowed.any():
            return Failure.NO_ROOM
        box = box_of(allowed)
        stride = 1 + int(math.sqrt(allowed[box].numel()) / 512)
        spots = allowed[box][::stride, ::stride].nonzero() * stride + torch.tensor([box[0].start, box[1].start])
        size = self._random_size(rng)
        for scale in (size, *(shrink for shrink in _SHRINKING if shrink < size)):
            shape = self._shape(scale, rng)
            turns = self._allowed_turns(rng.uniform(-1, 1, _REGION_POSES))
            angles = torch.from_numpy(self._upright(shape) + turns).float()
            probes = turned(shape.shaped(self.outline.probes), angles)
            # The last probe is laid on a spot, since a ring's or an arc's centre need not be in the region.
            centres = spots[rng.integers(len(spots), size=_REGION_POSES).tolist()] + 0.5 - probes[:, -1]
            fitting = _all_inside(allowed, probes + centres[:, None]).nonzero()[:, 0]
            for number in fitting[: _REGION_DRAWS * (1 + 4 * len(self.taken))].tolist():
                warp = replace(shape, angle=float(angles[number]), centre=centres[number])
                mask, reach = self._drawn(warp)
                if not (mask & ~onto(allowed, whole(allowed.shape), reach)).any():
                    target = TargetMask.cut(mask, reach, self.outline, warp)
                    if self._is_apart(target):
                        return target
        return Failure.NO_ROOM

    @property
    def _is_another_shape(self) -> bool:
        return self.boxed or self.outline is not self.surroundings.outline

    @cached_property
    def _finder(self) -> PlaceFinder:
        finder = PlaceFinder(self.surroundings, self.photo, plain=self.placement.where == "anywhere_on_part")
        if self.placement.max_turn == 0:
            finder = replace(finder, turn_step=0.0)
        if self.placement.size_variety == 1:
            finder = replace(finder, size_step=0.0)
        return self.surroundings.remembered(self.photo, self.placement, lambda: finder)

    def _real_survey(self, size: float) -> Survey:
        """How well the undistorted shape matches all over the photo. That is the same for every sample there."""
        labelled = tuple((side.start, side.stop) for box in self.labelled for side in box)
        key = size, self.outline, self.upright, self.placement, self.boxed, labelled
        return self.surroundings.remembered(
            self.photo, key, lambda: self._finder.survey(self._real_poses(size), self._has_room)
        )

    def _random_size(self, rng: Generator) -> float:
        return self.placement.size_variety ** rng.uniform(-1, 1)

    def _shape(self, size: float, rng: Generator) -> Warp:
        """The shape at a size, squashed, bent and mirrored at random."""
        # A defect at an edge follows that edge, and would stand off it if it were bent.
        suppleness = 0.2 if self.surroundings.at_an_edge else 1.0
        squash, curve, sway = (suppleness * rng.uniform(-1, 1, 3)).tolist()
        length, width = self.outline.spread.tolist()
        mirror = (-1, 1)[rng.integers(2)]
        stretch = torch.tensor([size * _SQUASH**squash, mirror * size / _SQUASH**squash])
        return Warp(stretch, curve=0.1 * curve / length, sway=0.3 * sway * width, wave=1 / width)

    def _upright(self, shape: Warp) -> float:
        """The angle at which a shape is not turned. Its mirror image is then a flip from left to right."""
        return self.upright * shape.handedness

    def _allowed_turns(self, shares: np.ndarray) -> np.ndarray:
        """Map numbers from -1 to 1 onto the turns that are allowed, in radians."""
        turns = shares * math.radians(self.placement.max_turn)
        if not self.boxed:
            return turns
        off_axis = (turns + math.pi / 4) % (math.pi / 2) - math.pi / 4
        limit = math.radians(MAX_TURN)
        return turns - off_axis + off_axis.clip(-limit, limit)

    @cached_property
    def _grain(self) -> float | None:
        """The angle of the good photo's grain, if the real defect has an angle to keep to it."""
        if self.placement.where != "same_place" or self.boxed:
            return None
        return self.surroundings.grain_of(self.photo)

    def _turns(self, start: float) -> list[float]:
        """Turns that are spread evenly over the allowed range, from `start`, a share of one step."""
        count = max(math.ceil(_ANGLES * self.placement.max_turn / 180), 1)
        shares = 2 * (np.arange(count) + start) / count - 1
        return self._allowed_turns(shares).tolist()

    def _pose(self, shape: Warp, turn: float) -> Warp:
        """Turn a shape. On a surface with a grain, it gets the nearest turn that keeps its angle to that."""
        if self._grain is not None and self.surroundings.grain is not None:
            aligned = self._grain - self.surroundings.grain * shape.handedness
            astray = (turn - aligned + math.pi / 2) % math.pi - math.pi / 2
            turn -= astray * (1 - _ALONG_GRAIN / (math.pi / 2))
        return replace(shape, angle=self._upright(shape) + self._within_limit(turn))

    def _within_limit(self, turn: float) -> float:
        limit = math.radians(self.placement.max_turn)
        turn = (turn + math.pi) % (2 * math.pi) - math.pi
        return min(max(turn, -limit), limit)

    def _poses(self, size: float, rng: Generator) -> list[Warp]:
        """Poses of one size, each squashed, bent and mirrored in its own way."""
        return [self._pose(self._shape(size, rng), turn) for turn in self._turns(rng.random())]

    def _real_poses(self, size: float) -> list[Warp]:
        """Poses of the undistorted shape and its mirror image. Parts often lie alike, so no turn is one of them."""
        shapes = [Warp(torch.tensor([size, size])), Warp(torch.tensor([size, -size]))]
        turns = dict.fromkeys([0.0, *self._turns(0.0)])
        return [self._pose(shape, turn) for shape in shapes for turn in turns]

    def _spans(self, poses: Sequence[Warp], surface: Raster) -> list[tuple[Array, Array]]:
        """Where each pose starts and stops when it is centred on each row of cells, and then on each column."""
        probes = laid(poses, self.outline.probes).numpy()
        spans = []
        for axis, cell in enumerate(surface.cell.tolist()):
            centres = (np.arange(surface.values.shape[1 + axis]) + 0.5) * cell
            along = probes[..., axis]
            spans.append((centres + along.min(1, keepdims=True), centres + along.max(1, keepdims=True)))
        return spans

    def _has_room(self, poses: Sequence[Warp], surface: Raster) -> Map:
        """Mark the cells on which a pose stays in the photo, and off its real defects.

        Only a defect that the frame cut off may be cut again.
        """
        fits = []
        for (starts, stops), end in zip(self._spans(poses, surface), self.photo.size, strict=True):
            overhang = (stops - starts) * (_OVERHANG if self.surroundings.touches_frame else 0.0)
            fits.append((starts >= -overhang) & (stops <= end + overhang))
        return fits[0][:, :, None] & fits[1][:, None] & self._clear_of(self.labelled, poses, surface)

    def _is_free(self, poses: Sequence[Warp], surface: Raster) -> Map:
        """Mark the cells on which a pose keeps clear of the other new defects, and of what is out of bounds."""
        free = self._clear_of([other.box for other in self.taken], poses, surface)
        if self.within is None:
            return free
        rows, columns = (
            (starts.clip(min=0) >= side.start) & (stops.clip(max=end) <= side.stop)
            for (starts, stops), side, end in zip(
                self._spans(poses, surface), self.within, self.photo.size, strict=True
            )
        )
        return free & rows[:, :, None] & columns[:, None]

    def _is_in_bounds(self, place: Place) -> bool:
        """Whether a place's points are all `within` bounds. The photo's best place is offered even if they are not."""
        if self.within is None:
            return True
        points = place.warp.forward(self.outline.probes).clamp(min=0).minimum(torch.tensor(self.photo.size))
        low, high = points.aminmax(dim=0)
        return all(side.start <= low[axis] and high[axis] <= side.stop for axis, side in enumerate(self.within))

    def _clear_of(self, boxes: Sequence[Box], poses: Sequence[Warp], surface: Raster) -> Map:
        """Mark the cells on which a pose's box keeps clear of these boxes."""
        if not boxes:
            return np.ones((len(poses), *surface.values.shape[1:]), bool)
        edges = np.array([[(side.start, side.stop) for side in box] for box in boxes])
        rows, columns = (
            (stops[:, None] >= edges[:, axis, :1] - GAP) & (starts[:, None] <= edges[:, axis, 1:] + GAP)
            for axis, (starts, stops) in enumerate(self._spans(poses, surface))
        )
        return rows.astype(np.float32).swapaxes(1, 2) @ columns.astype(np.float32) == 0

    def _recurs(self, place: Place) -> bool:
        """Whether a place is like the real defect's at all, and not merely the best of a photo that has none."""
        if self._finder.plain or self.surroundings.is_only_texture:
            return True
        variance = self._finder.template(self._finder.cells[-1]).variance
        residual = float(place.costs.residual)
        if residual <= _UNEXPLAINED * variance + _GRAIN:
            return True
        # A bold, random texture recurs nowhere exactly. It is enough to do about as well as its own photo does.
        return residual <= 0.8 * variance and residual <= 1.3 * self._residual_on_own_photo()

    def _residual_on_own_photo(self) -> float:
        """The best match on the real defect's own photo, away from the defect. It is worked out once."""
        surroundings = self.surroundings
        if surroundings.own_residual is None:
            own = surroundings.outline
            taken = [TargetMask(own.mask, own.box, own, own.pose)]
            search = Search(surroundings, own, own.pose.angle, surroundings.photo, Placement(), taken=taken)
            survey = search._finder.survey(search._real_poses(1.0), search._is_free)
            surroundings.own_residual = float(survey.best_place.costs.residual) if survey.room.any() else 0.0
        return surroundings.own_residual

    def _drawn(self, warp: Warp) -> tuple[Tensor, Box]:
        mask, reach = self.outline.draw(warp)
        return (bounding_box(mask) if self.boxed else mask), reach

    def _target(self, warp: Warp, least_kept: float) -> TargetMask | None:
        """Draw the mask for a pose, unless too much of it is cut off, it loses a contact, or it meets another."""
        upright = self._upright(warp)
        warp = replace(warp, angle=upright + self._within_limit(warp.angle - upright))
        drawn, reach = self._drawn(warp)
        box = grown(reach, 0, self.photo.size)
        mask = onto(drawn, reach, box) if all(side.start < side.stop for side in box) else drawn[:0, :0]
        area = int(drawn.count_nonzero())
        if mask.count_nonzero() < (_LEAST_KEPT if self.surroundings.touches_frame else 1.0) * area:
            return None
        if self._is_another_shape:
            in_frame = int(mask.count_nonzero())
            mask = self._on_real_surface(mask, box, warp)
            if mask.count_nonzero() < least_kept * in_frame:
                return None
        elif (contacts := self.surroundings.contacts) and self.placement.where == "same_place":
            mask, box = self._with_points(mask, box, warp.forward(contacts.points))
            if not contacts.are_kept(self.photo, mask, box):
                return None
        else:
            mask = self._without_fringe(mask, box, _FRINGE * max(float(warp.stretch[0]), 1))
        target = TargetMask.cut(mask, box, self.outline, warp)
        if self.within and target.within(self.within).count_nonzero() < target.mask.count_nonzero():
            return None
        return target if self._is_apart(target) else None

    def _with_points(self, mask: Tensor, box: Box, points: Tensor) -> tuple[Tensor, Box]:
        """Add some nearby points of the photo to a mask."""
        wider = grown(box, 2 * self.surroundings.band, self.photo.size)
        mask = onto(mask, box, wider)
        pixels = points.floor().long() - torch.tensor([wider[0].start, wider[1].start])
        rows, columns = pixels[((pixels >= 0) & (pixels < torch.tensor(mask.shape))).all(1)].unbind(1)
        mask[rows, columns] = True
        return mask, wider

    def _on_real_surface(self, mask: Tensor, box: Box, warp: Warp) -> Tensor:
        """Keep another shape on the part, by cutting it to the tones that the real defect would cover here."""
        real = warp.forward(self.surroundings.outline.probes[len(self.surroundings.outline.probes) // 2 :])
        surface = surface_map(self.photo, box, 1.0, colour=False)
        low, high = surface.at(real[None]).quantile(torch.tensor([0.2, 0.8])).tolist()
        tolerance = _SAME_TONE + min(high - low, _SAME_TONE)
        tones = surface.values[0]
        kept = holes_filled((mask & (tones > low - tolerance) & (tones < high + tolerance)).numpy())
        areas = piece_areas(kept)
        return mask & torch.from_numpy(areas > areas.max() / 4)

    def _without_fringe(self, mask: Tensor, box: Box, width: float) -> Tensor:
        """Trim a shape that crosses its surface's edge by a pixel or two. One that really sticks out stays whole."""
        pixels = planar(rgb(self.photo.pixels(box)))
        usual = torch.from_numpy(quantiles(values_at(pixels, mask, 10_000).T, [0.5])[0])
        elsewhere = (pixels - usual).abs_().amax(2).numpy() > _OTHER_SURFACE
        inside = mask.numpy()
        fringe = inside & joined_to(~inside, elsewhere)
        if not 0 < np.count_nonzero(fringe) < np.count_nonzero(inside) / 5:
            return mask
        if (fringe & ~dilated(~elsewhere, 2 * int(width) + 1)).any():
            return mask  # which saves measuring a depth that is plainly too great
        depth = ndimage.distance_transform_edt(elsewhere)
        return torch.from_numpy(inside & ~fringe) if depth[fringe].max() <= width else mask

    def _is_apart(self, target: TargetMask) -> bool:
        """Whether it is far enough from every other defect for an export to count them as two."""
        if not self.labelled and not self.taken:
            return True
        box = grown(target.box, GAP + 1, self.photo.size)
        near = torch.from_numpy(dilated(target.within(box).numpy(), 2 * GAP + 3))
        if any(onto(near, box, other).any() for other in self.labelled):
            return False
        return not any((near & other.within(box)).any() for other in self.taken)


def _all_inside(region: Tensor, points: Tensor) -> Tensor:
    """For each row of (rows, points, 2) places, whether all of them lie in the region."""
    pixels = points.floor().long()
    clamped = torch.minimum(pixels.clamp(min=0), torch.tensor(region.shape) - 1)
    return ((pixels == clamped).all(2) & region[clamped[..., 0], clamped[..., 1]]).all(1)
