"""Finding the places on a photo where a real defect's surroundings recur.

Every position is scored on a coarse map, for a few dozen angles, sizes and mirror images.
A few of the good ones are then drawn at random, and each is refined on finer maps round it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from ..data.photos import Photo, is_grey
from .matching import Costs, costs_at, costs_everywhere
from .outline import Warp, turned
from .raster import Raster, grown, whole
from .surroundings import Surroundings, Template, surface_map

_MAX_MAP_SIDE = 192  # a coarse map has at most this many cells squared
_COARSE_CELLS_PER_BAND = 2.5
_FINE_CELLS_PER_BAND = 8
_FINER = 4  # each map that refines a place has cells this many times smaller than the last

_CANDIDATES = 5  # places that are refined, from each group of poses
_ROUNDS = 7
_NEIGHBOURS = 16
_TURN_STEP = math.radians(10)
_SIZE_STEP = 0.05

# A place is as good as the best if its cost is within this factor, plus a margin, plus a share of the band's variance.
_FACTOR = 1.3
_MARGIN = 0.02**2
_COARSE_SHARE = 0.2
_FINE_SHARE = 0.06

_SAME_SURFACE = 0.25  # the most by which the light changes the tone of one surface
_OWN_COLOUR = 0.03  # the distance in chromaticity within which a surface has the very colour of the real one
_OTHER_COLOUR = 0.08  # and beyond which it is another surface
_SMALLEST_PART = 0.04  # of the defect's area


RoomTest = Callable[[Warp, Raster], Tensor]
"""Takes a pose with no centre and a photo's map, and marks the cells on which the pose may be centred."""


class Place(NamedTuple):
    """A pose on a photo, and what is left of the template's variance once it is matched there."""

    warp: Warp
    residual: float


@dataclass(frozen=True, eq=False)
class PlaceFinder:
    """Looks for one real defect's surroundings on one photo.

    With `plain` it looks only for the part's plain surface. `turn_step` is 0 if a pose's angle must stay as it is.
    """

    surroundings: Surroundings
    photo: Photo
    plain: bool = False
    turn_step: float = _TURN_STEP
    size_step: float = _SIZE_STEP

    @cached_property
    def colour(self) -> bool:
        """Colours are compared only if both photos have some."""
        stride = 1 + max(self.photo.size) // 32
        sparse = slice(None, None, stride), slice(None, None, stride)
        return not any(is_grey(photo.pixels(sparse)) for photo in (self.photo, self.surroundings.photo))

    def cells(self) -> list[float]:
        """The cell size of the coarse map, and then of each finer one."""
        band = self.surroundings.band
        coarse = max(band / _COARSE_CELLS_PER_BAND, math.sqrt(math.prod(self.photo.size)) / _MAX_MAP_SIDE)
        finest = max(band / _FINE_CELLS_PER_BAND, 1.0)
        cells = [coarse]
        while cells[-1] > finest:
            cells.append(max(cells[-1] / _FINER, finest))
        return cells

    def template(self, cell: float) -> Template:
        if self.plain:
            return self.surroundings.plain_template(self.colour)
        return self.surroundings.template(cell, self.colour)

    def find(
        self, groups: Sequence[Sequence[Warp]], has_room: RoomTest, is_free: RoomTest, rng: Generator
    ) -> list[Place]:
        """Return some places that are about as good as the best, in random order, but each group's before the next's.

        A group holds poses that lack only their centres. A place that `has_room` but is not free still counts as the
        best, so that a crowded part does not spill onto its backdrop.
        """
        coarse, *finer = self.cells()
        surface = surface_map(self.photo, whole(self.photo.size), coarse, colour=self.colour)
        template = self.template(coarse)
        poses = [pose for group in groups for pose in group]
        room = torch.stack([has_room(pose, surface) for pose in poses])
        offsets = torch.stack([pose.forward(template.points) for pose in poses])
        beyond_frame = torch.stack([pose.forward(template.beyond_frame) for pose in poses])
        costs = costs_everywhere(template, surface, offsets, beyond_frame)
        room &= self._has_the_parts_tone(costs, surface, template)
        if self.colour and not self.surroundings.at_an_edge:
            room &= self._has_the_parts_colour(surface, template)
        if not room.any():
            return []
        best = int(costs.total.masked_fill(~room, math.inf).argmin())
        good = _good_cells(costs, room, best, template.variance)
        good &= torch.stack([is_free(pose, surface) for pose in poses])

        chosen = []
        first = 0
        for group in groups:
            cells = np.flatnonzero(good[first : first + len(group)].numpy()) + first * good[0].numel()
            chosen += rng.choice(cells, min(_CANDIDATES, len(cells)), replace=False).tolist()
            first += len(group)
        candidates = []
        for index in [*chosen, best]:
            pose, row, column = np.unravel_index(index, good.shape)
            within_cell = torch.from_numpy(rng.random(2)).float()
            candidates.append(replace(poses[pose], centre=(torch.tensor([row, column]) + within_cell) * surface.cell))

        refined = [self._refined(warp, coarse, finer, rng) for warp in candidates]
        least = min((costs for _, costs in refined), key=lambda costs: float(costs.total))
        limit = _FACTOR * float(least.structure) + max(_MARGIN, _FINE_SHARE * self.template(finer[-1]).variance)
        return [Place(warp, float(costs.residual)) for warp, costs in refined if costs.structure <= limit]

    def _has_the_parts_tone(self, costs: Costs, surface: Raster, template: Template) -> Tensor:
        """Rule out the backdrop of a photo that shows the part's tone, even on a part too small for the defect."""
        distances = (surface.values - template.mean[:, None, None]).norm(dim=0)
        return costs.tone.sqrt() <= self._nearest(distances, surface) + _SAME_SURFACE

    def _has_the_parts_colour(self, surface: Raster, template: Template) -> Tensor:
        """Rule out other colours if the photo shows the part's own. If it does not, the part comes in several."""
        distances = (_chromaticity(surface.values) - _chromaticity(template.mean)[:, None, None]).norm(dim=0)
        return (distances <= _OTHER_COLOUR) | (self._nearest(distances, surface) > _OWN_COLOUR)

    def _nearest(self, distances: Tensor, surface: Raster) -> Tensor:
        """The least of a map's distances that holds for more than a speck."""
        cells = math.ceil(_SMALLEST_PART * self.surroundings.outline.area / float(surface.cell.prod()))
        return distances.flatten().kthvalue(min(cells, distances.numel())).values

    def _refined(self, warp: Warp, coarse: float, finer: Sequence[float], rng: Generator) -> tuple[Warp, Costs]:
        """Move a pose to the best match nearby, by a random search whose steps shrink."""
        assert warp.centre is not None
        # A pose's row holds its turn, its centre, and the logarithm of its change in size.
        pose = torch.tensor([warp.angle, *warp.centre.tolist(), 0.0])
        step = torch.tensor([self.turn_step, coarse, coarse, self.size_step])
        for cell in finer:
            template = self.template(cell)
            points = warp.shaped(template.points)
            beyond_frame = warp.shaped(template.beyond_frame)
            row, column = (min(max(int(at), 0), end - 1) for at, end in zip(pose[1:3], self.photo.size, strict=True))
            reach = 1.2 * float(points.norm(dim=1).max()) + 3 * float(step[1])
            box = grown((slice(row, row + 1), slice(column, column + 1)), reach, self.photo.size)
            surface = surface_map(self.photo, box, cell, colour=self.colour)
            for round_number in range(_ROUNDS):
                moves = torch.from_numpy(rng.uniform(-1, 1, (_NEIGHBOURS, 4))).float() * step * 0.75**round_number
                poses = torch.cat([pose[None], pose + moves])
                costs = costs_at(template, surface, _laid(points, poses), _laid(beyond_frame, poses), self.photo.size)
                best = int(costs.total.argmin())
                pose = poses[best]
            step = step * 0.4
        refined = replace(warp, angle=float(pose[0]), centre=pose[1:3], stretch=warp.stretch * pose[3].exp())
        return refined, Costs(*(values[best] for values in costs))


def _chromaticity(values: Tensor) -> Tensor:
    """A map's colour differences as shares of its brightness, so that shade changes them little."""
    return values[1:] / (values[0] + 0.1)


def _laid(points: Tensor, poses: Tensor) -> Tensor:
    """Where each pose's row puts the points."""
    return turned(points, poses[:, 0]) * poses[:, 3, None, None].exp() + poses[:, None, 1:3]


def _good_cells(costs: Costs, room: Tensor, best: int, variance: float) -> Tensor:
    """Mark the poses and cells that match about as well as the one at the flat index `best`.

    Light may change a lot over one surface, whereas a backdrop is fenced off by the part's edge.
    So a place of another tone counts only if places of matching structure join it to one of the right tone.
    """
    least = Costs(*(values.flatten()[best] for values in costs))
    slack = _MARGIN + _COARSE_SHARE * variance
    alike = room & (costs.structure <= _FACTOR * least.structure + slack)
    alike &= costs.tone.sqrt() <= least.tone.sqrt() + _SAME_SURFACE
    right_tone = alike & (costs.total <= _FACTOR * least.total + slack)
    joined = ndimage.binary_propagation(right_tone.any(0).numpy(), mask=alike.any(0).numpy())
    return alike & torch.from_numpy(joined)
