"""Finding a place for a shape: many poses are tried at once, and one of the best is taken at random."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from ..data.instances import GAP
from ..data.masks import bounding_box, bounds
from ..data.photos import Box
from .outline import Outline, Warp, turned
from .raster import grown, onto
from .surroundings import AllowedRegion

MAX_TURN = 20
"""Degrees by which DriftRemover's real defects are turned while a token is learned."""

Likeness = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a stretch, N angles and N centres to how unlike the real defect's place each pose is."""

_SHRINKING = (1.0, 0.85, 0.7, 0.6, 0.5, 0.5)  # later tries' sizes
_MISFIT, _ANY_PLACE = 60.0, 1e4  # the last try takes any place with room
_NEAR_ITS_SIZE, _SIZE_TOLERANCE = 0.15, (1.5, 12.0)
_POSES, _BEST, _NEIGHBOURS, _ROUNDS = 1500, 48, 8, 4
_TOLERANCE = 1.25, 9.0  # a pose is as good as the best if it is within this factor and this much more
_DRAWN = 6  # poses drawn in full, before the shape is made smaller
_LEAST_KEPT = 0.7  # of a shape that is cut off by an edge
_OFF_EDGE = 0.25, 0.75  # cells between an outline that was found and a defect that reaches it, or does not


@dataclass(frozen=True, eq=False)
class TargetMask:
    """A target mask as its tight `box` on a photo, and how its outline came there."""

    mask: Tensor
    box: Box
    outline: Outline
    warp: Warp

    @classmethod
    def cut(cls, mask: Tensor, box: Box, outline: Outline, warp: Warp) -> "TargetMask":
        top, left, bottom, right = bounds(mask)
        tight = slice(box[0].start + top, box[0].start + bottom), slice(box[1].start + left, box[1].start + right)
        return cls(mask[top:bottom, left:right], tight, outline, warp)

    def within(self, box: Box) -> Tensor:
        """The mask on another box of the photo."""
        return onto(self.mask, self.box, box)


@dataclass(frozen=True, eq=False)
class Search:
    """`variety` is the most by which a size is multiplied or divided. A `boxed` shape is nearly upright, and boxed."""

    outline: Outline
    room: AllowedRegion
    likeness: Likeness | None = None
    overhangs: bool = False
    boxed: bool = False
    variety: float = 1.0
    taken: Sequence[TargetMask] = ()

    def run(self, rng: Generator) -> TargetMask | None:
        """A size that suits the place much worse than the real one, as a larger arc does a rim, is drawn back to it."""
        size, bar = self.variety ** rng.uniform(-1, 1), math.inf
        if self.likeness and abs(math.log(size)) > _NEAR_ITS_SIZE:
            bar = _within(self._poses(Warp(torch.ones(2)), rng, _MISFIT)[1][:, 3].min(), _SIZE_TOLERANCE)
        tries = [(size, bar), (size**0.5, bar), *((min(size, 1) ** 0.2 * shrink, math.inf) for shrink in _SHRINKING)]
        for number, (scale, most) in enumerate(tries, 1):
            warp = self._warp(scale, rng)
            poses = self._poses(warp, rng, _MISFIT if number < len(tries) else _ANY_PLACE)
            for pose in _good_ones(*poses, most, rng):
                if spot := self._spot(replace(warp, angle=float(pose[0]), centre=pose[1:3])):
                    return spot
        return None

    def _warp(self, scale: float, rng: Generator) -> Warp:
        squash, curve, sway, mirror = rng.uniform(-1, 1, 4).tolist()
        length, width = self.outline.spread.tolist()
        supple = 0.3 if self.overhangs else 1.0  # a chip has to keep to its edge
        stretch = scale * (1 + 0.12 * supple) ** torch.tensor([squash, -squash])
        stretch[1] *= math.copysign(1, mirror)
        return Warp(stretch, 0.1 * supple * curve / length, 0.3 * supple * sway * width, 1 / width)

    def _poses(self, warp: Warp, rng: Generator, penalty: float) -> tuple[Tensor, Tensor]:
        """Poses drawn evenly over the room, and the best of them refined. `penalty` is for a shape with no room."""
        probes = warp.shaped(self.outline.probes)
        upright = self.outline.pose.angle * math.copysign(1, warp.stretch[1])

        def draw(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).float()

        def judge(angles: Tensor, centres: Tensor) -> Tensor:
            """Rows of angle, centre, cost and whether the probes fit."""
            if self.boxed:
                off = (angles - upright + math.pi / 4) % (math.pi / 2) - math.pi / 4
                angles = angles - off + off.clamp(-math.radians(MAX_TURN), math.radians(MAX_TURN))
            misfit = self._misfit(turned(probes, angles) + centres[:, None])
            unlike = self.likeness(warp.stretch, angles, centres) if self.likeness else 0
            return torch.column_stack([angles, centres, unlike + misfit * penalty, misfit == 0])

        angles = draw(rng.uniform(0, 2 * math.pi, _POSES))
        cells = self.room.cells[rng.integers(len(self.room.cells), size=_POSES)]
        cells += draw(rng.uniform(-0.5, 0.5, (_POSES, 2))) * self.room.depth.cell
        first = pool = judge(angles, cells - turned(probes[-1:], angles)[:, 0])
        step = float(self.room.depth.cell[0]) * math.sqrt(len(self.room.cells) / _POSES) * 4 + 1
        for fineness in 0.55 ** np.arange(_ROUNDS):
            best = pool[pool[:, 3].argsort(stable=True)[:_BEST]]
            moves = draw(rng.normal(0, fineness, (_NEIGHBOURS, *best[:, :3].shape))) * torch.tensor([0.4, step, step])
            near = (best[:, :3] + moves).flatten(0, 1)
            family = torch.cat([best[None], judge(near[:, 0], near[:, 1:]).view(_NEIGHBOURS, len(best), -1)])
            pool = family[family[..., 3].argmin(0), torch.arange(len(best))]
        return first, pool

    def _misfit(self, points: Tensor) -> Tensor:
        """For each pose, 0 if its points have room, and more the further they are from having it."""
        if self.boxed and not self.overhangs:
            low, high = points.amin(1, keepdim=True), points.amax(1, keepdim=True)
            shares = torch.cartesian_prod(*[torch.linspace(0, 1, 4)] * 2)
            points = low + (high - low) * shares
        cell = float(self.room.depth.cell[0])
        depth = self.room.depth_at(points) / cell - (0 if self.overhangs or self.room.exact is not None else 1)
        outside = (depth < 0).float().mean(1)
        misfit = (outside - (1 - _LEAST_KEPT)).clamp(min=0) if self.overhangs else outside
        misfit += (misfit > 0) * (-depth).clamp(0, 8).mean(1) / 8
        for spot in self.taken:
            corner = torch.tensor([side.start for side in spot.box])
            places = (points - corner).long()
            inside = ((places >= 0) & (places < torch.tensor(spot.mask.shape))).all(2)
            misfit += (inside & spot.mask[(places * inside[..., None]).unbind(2)]).float().mean(1)
        return misfit

    def _spot(self, warp: Warp) -> TargetMask | None:
        whole, reach = self.outline.draw(warp)
        whole = bounding_box(whole) if self.boxed else whole
        box = grown(reach, 0, self.room.size)
        if any(side.start >= side.stop for side in box):
            return None
        mask = onto(whole, reach, box) & self.room.holds(box, _OFF_EDGE[not self.overhangs])
        least = _LEAST_KEPT * (0.7 if self.boxed else 1) if self.overhangs else 1
        if mask.count_nonzero() < least * whole.count_nonzero():
            return None
        spot = TargetMask.cut(mask, box, self.outline, warp)
        return spot if all(_apart(spot, other, self.room.size) for other in self.taken) else None


def _within(best: Tensor, tolerance: tuple[float, float]) -> float:
    return tolerance[0] * float(best) + tolerance[1]


def _good_ones(even: Tensor, refined: Tensor, most: float, rng: Generator) -> Iterator[Tensor]:
    """A few of the poses that fit and are about as good as the best. Even draws come first, if they are many."""
    limit = min(_within(refined[:, 3].min(), _TOLERANCE), most)
    fair, found = (poses[(poses[:, 3] <= limit) & (poses[:, 4] > 0)] for poses in (even, refined))
    for poses in (fair, found) if len(fair) >= _BEST // 2 else (torch.cat([fair, found]),):
        yield from poses[rng.permutation(len(poses))[:_DRAWN]]


def _apart(spot: TargetMask, other: TargetMask, size: tuple[int, int]) -> bool:
    """Far enough for an export to count them as two."""
    box = grown(spot.box, GAP + 1, size)
    near = ndimage.maximum_filter(spot.within(box).numpy(), 2 * GAP + 3)
    return not (near & other.within(box).numpy()).any()
