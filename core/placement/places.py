"""Finding the places on a photo where a real defect's surroundings recur.

Every position is scored on a coarse map, for a few dozen angles, sizes and mirror images.
A few of the good ones are then drawn at random, and each is refined on finer maps round it, until one will do.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..data.photos import Box, Photo, is_grey
from .matching import Costs, costs_at, costs_everywhere
from .outline import Warp, as_complex, as_points, laid
from .raster import Array, Map, Raster, grown, joined_to, whole
from .surroundings import Surroundings, Template, surface_map

_MAX_MAP_SIDE = 192  # a coarse map has at most this many cells squared
_EVEN_MAP_SIDE = 64  # and this many are enough for a defect that has only an even surface round it
_COARSE_CELLS_PER_BAND = 2.5
_FINE_CELLS_PER_BAND = 8
_FINER = 4  # each map that refines a place has cells this many times smaller than the last

_CANDIDATES = 5  # places that are refined, from each group of poses
_YARDSTICKS = 2  # places that are refined to learn how good the best is
_LAST_TRIES = 3  # the best place is refined this many times more if none will do, as on a part thinner than a cell
_ROUNDS = 9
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


RoomTest = Callable[[Sequence[Warp], Raster], Map]
"""Takes poses with no centres and a photo's map, and marks the (poses, H, W) cells on which each may be centred."""


class Place(NamedTuple):
    """A pose on a photo, and how well the template matches there."""

    warp: Warp
    costs: Costs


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

    @cached_property
    def cells(self) -> list[float]:
        """The cell size of the coarse map, and then of each finer one."""
        band = self.surroundings.band
        side = math.sqrt(math.prod(self.photo.size))
        coarse = max(band / _COARSE_CELLS_PER_BAND, side / _MAX_MAP_SIDE)
        if not self.plain and self.template(coarse).is_even:  # a thin part would vanish in wider cells
            wider = (side / _EVEN_MAP_SIDE, side / _EVEN_MAP_SIDE / 1.5)
            coarse = next((cell for cell in wider if cell > coarse and self.template(cell).is_even), coarse)
        finest = max(band / _FINE_CELLS_PER_BAND, 1.0)
        cells = [coarse]
        while cells[-1] > finest:
            cells.append(max(cells[-1] / _FINER, finest))
        return cells

    def template(self, cell: float) -> Template:
        if self.plain:
            return self.surroundings.plain_template(self.colour)
        return self.surroundings.template(cell, self.colour)

    @cached_property
    def surface(self) -> Raster:
        """The coarse map of the whole photo."""
        return surface_map(self.photo, whole(self.photo.size), self.cells[0], colour=self.colour)

    def survey(self, poses: Sequence[Warp], has_room: RoomTest) -> "Survey":
        """Score these poses, which lack only their centres, on every cell of the coarse map."""
        template = self.template(self.cells[0])
        costs = costs_everywhere(
            template, self.surface, laid(poses, template.points), laid(poses, template.beyond_frame)
        )
        room = has_room(poses, self.surface) & (costs.tone <= self._furthest_tone**2) & self._has_the_parts_colour
        return Survey(self, poses, costs, room)

    def find(
        self, varied: "Survey", real: Callable[[], "Survey"], is_free: RoomTest, rng: Generator
    ) -> Iterator[Place]:
        """Yield some places that are about as good as the best, in random order: first in `varied` poses, then `real`.

        The real poses set the standard, but a place that is good by any standard is yielded without surveying them.
        A place that has room but is not free still counts as the best, so that a crowded part does not spill onto its
        backdrop.
        """
        slack = _MARGIN + _COARSE_SHARE * self.template(self.cells[0]).variance
        fine_slack = max(_MARGIN, _FINE_SHARE * self.template(self.cells[-1]).variance)

        def best() -> Survey:
            return varied if _FACTOR * varied.least_total < real().least_total else real()

        def candidates(survey: Survey, standard: Survey) -> Iterator[Place]:
            good = _good_cells(survey, standard.least, slack) & is_free(survey.poses, self.surface)
            cells = np.flatnonzero(good)
            for index in rng.choice(cells, min(_CANDIDATES, len(cells)), replace=False).tolist():
                place = survey.refined(index, rng)
                excess = place.costs.structure - fine_slack
                if excess <= 0 or excess <= _FACTOR * best().best_place.costs.structure:
                    yield place

        if varied.room.any():
            is_close = varied.least_total <= slack or varied.least_total < real().least_total
            yield from candidates(varied, varied if is_close else real())
        if real().room.any():
            yield from candidates(real(), best())
        if best().room.any():
            place = best().best_place
            yield place
            for _ in range(_LAST_TRIES):
                place = self.refined(place.warp, rng)
                yield place

    @cached_property
    def _furthest_tone(self) -> float:
        """Rules out the backdrop of a photo that shows the part's tone, even on a part too small for the defect."""
        distances = (self.surface.values - self.template(self.cells[0]).mean[:, None, None]).square().sum(0).sqrt()
        return self._nearest(distances) + _SAME_SURFACE

    @cached_property
    def _has_the_parts_colour(self) -> Map | bool:
        """Rules out other colours if the photo shows the part's own. If it does not, the part comes in several."""
        if not self.colour or self.surroundings.at_an_edge:
            return True
        own = _chromaticity(self.template(self.cells[0]).mean)
        distances = torch.hypot(*(_chromaticity(self.surface.values) - own[:, None, None]))
        return self._nearest(distances) > _OWN_COLOUR or (distances <= _OTHER_COLOUR).numpy()

    def _nearest(self, distances: Tensor) -> float:
        """The least of a map's distances that holds for more than a speck."""
        cells = math.ceil(_SMALLEST_PART * self.surroundings.outline.area / float(self.surface.cell.prod()))
        return float(distances.flatten().kthvalue(min(cells, distances.numel())).values)

    def refined(self, warp: Warp, rng: Generator) -> Place:
        """Move a pose to the best match nearby, by a random search whose steps shrink."""
        assert warp.centre is not None
        coarse, *finer = self.cells
        # A pose's row holds its turn, its centre, and the logarithm of its change in size.
        pose = np.array([warp.angle, *warp.centre.tolist(), 0.0], np.float32)
        step = np.array([self.turn_step, coarse, coarse, self.size_step])
        for cell in finer:
            template = self.template(cell)
            points, beyond_frame = (as_complex(warp.shaped(one)) for one in (template.points, template.beyond_frame))
            row, column = (min(max(int(at), 0), end - 1) for at, end in zip(pose[1:3], self.photo.size, strict=True))
            reach = 1.2 * float(np.abs(points).max()) + 3 * step[1]
            box = grown((slice(row, row + 1), slice(column, column + 1)), reach, self.photo.size)
            surface = self._fine_map(box, cell)
            few = points[: len(template.thinned.points)]
            moves = rng.uniform(-1, 1, (_ROUNDS, 1 + _NEIGHBOURS, 4)) * step * 0.75 ** np.arange(_ROUNDS)[:, None, None]
            moves[:, 0] = 0
            for of_round in moves.astype(np.float32):
                poses = pose + of_round
                costs = costs_at(template.thinned, surface, *_moved(poses, few, beyond_frame), self.photo.size)
                pose = poses[costs.total.argmin()]
            step = step * 0.4
        costs = costs_at(template, surface, *_moved(pose[None], points, beyond_frame), self.photo.size)
        stretch = warp.stretch * math.exp(pose[3])
        return Place(replace(warp, angle=float(pose[0]), centre=torch.tensor(pose[1:3]), stretch=stretch), costs.at(0))

    def _fine_map(self, box: Box, cell: float) -> Raster:
        """A map that covers a box. A large defect's boxes overlap so much that one map of the photo serves them all."""
        if math.prod(self.photo.size) > (_MAX_MAP_SIDE * cell) ** 2:
            return surface_map(self.photo, box, cell, colour=self.colour)
        return self._whole_map(cell)

    @cached_property
    def _whole_map(self) -> Callable[[float], Raster]:
        return cache(partial(surface_map, self.photo, whole(self.photo.size), colour=self.colour))


@dataclass(frozen=True, eq=False)
class Survey:
    """The (poses, H, W) costs of some poses all over a photo's coarse map, and the cells on which each has `room`."""

    finder: PlaceFinder
    poses: Sequence[Warp]
    costs: Costs
    room: Map

    @cached_property
    def _best_cells(self) -> list[int]:
        """The flat index of the best cell of each of the best few poses. There are none if no pose has room."""
        totals = np.where(self.room, self.costs.total, np.inf)
        indexes = totals.reshape(len(totals), -1).argmin(1) + np.arange(len(totals)) * totals[0].size
        best_first = indexes[totals.flat[indexes].argsort(kind="stable")]
        return [index for index in best_first[:_YARDSTICKS].tolist() if self.room.flat[index]]

    @property
    def least(self) -> Costs:
        """The costs of the best pose on its best cell. Some pose must have room."""
        return self.costs.at(self._best_cells[0])

    @property
    def least_total(self) -> float:
        return float(self.least.total) if self._best_cells else math.inf

    @cached_property
    def best_place(self) -> Place:
        """The best place, refined. It has random numbers of its own, so that samples can share it."""
        rng = np.random.default_rng(0)
        return min((self.refined(index, rng) for index in self._best_cells), key=lambda place: float(place.costs.total))

    def refined(self, index: int, rng: Generator) -> Place:
        """Refine the pose and cell at a flat index, from a random point of that cell."""
        pose, *cell = np.unravel_index(index, self.room.shape)
        centre = torch.from_numpy(cell + rng.random(2)).float() * self.finder.surface.cell
        return self.finder.refined(replace(self.poses[int(pose)], centre=centre), rng)


def _chromaticity(values: Tensor) -> Tensor:
    """A map's colour differences as shares of its brightness, so that shade changes them little."""
    return values[1:] / (values[0] + 0.1)


def _moved(poses: Array, points: np.ndarray, beyond_frame: np.ndarray) -> tuple[Tensor, Tensor]:
    """Where each pose's row puts a template's two sets of points, which are given as complex numbers."""
    factors = np.exp(poses[:, 3:] + 1j * poses[:, :1])
    centres = as_complex(poses[:, 1:3])[:, None]
    return as_points(points * factors + centres), as_points(beyond_frame * factors + centres)


def _good_cells(survey: Survey, least: Costs, slack: float) -> Map:
    """Mark the poses and cells that match about as well as the best, whose costs are `least`.

    Light may change a lot over one surface, whereas a backdrop is fenced off by the part's edge.
    So a place of another tone counts only if places of matching structure join it to one of the right tone.
    """
    costs = survey.costs
    alike = survey.room & (costs.structure <= _FACTOR * least.structure + slack)
    alike &= costs.tone <= (math.sqrt(least.tone) + _SAME_SURFACE) ** 2
    right_tone = alike & (costs.total <= _FACTOR * least.total + slack)
    return alike & joined_to(right_tone.any(0), alike.any(0))
