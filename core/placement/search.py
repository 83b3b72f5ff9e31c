"""Finds a place for a shape on a photo, by scoring many poses at once and taking one of the best at random.

A pose is an angle and a centre. Its cost grows as the shape leaves the allowed region, and as the place looks less like
the real defect's.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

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
"""DriftRemover turns its real defects by up to this many degrees while it learns a token, so boxed shapes do too."""

Likeness = Callable[[Tensor, Tensor, Tensor], Tensor]
"""A function of a stretch, N angles and N centres that says how unlike the real defect's place each pose is."""


class _Tolerance(NamedTuple):
    """A cost is about as good as the best if it is within `factor` times the best, plus `margin`."""

    factor: float
    margin: float

    def limit(self, poses: Tensor) -> float:
        """Return the highest cost that is about as good as the best of these poses."""
        return self.factor * float(poses[:, _COST].min()) + self.margin


# Scored poses are the rows of a tensor with these columns.
_ANGLE = 0
_CENTRE = slice(1, 3)
_ANGLE_AND_CENTRE = slice(0, 3)
_COST = 3
_FITS = 4  # 1 if the shape's probes have room, and otherwise 0

_POSES = 1500  # drawn evenly over the region
_BEST = 48  # of those are refined
_NEIGHBOURS = 8  # tried round each of the best, in each round
_ROUNDS = 4
_DRAWN = 6  # poses whose masks are drawn in full, before the shape is made smaller

_POSE_TOLERANCE = _Tolerance(1.25, 9.0)  # among the poses of one size
_SIZE_TOLERANCE = _Tolerance(1.5, 12.0)  # between another size and the real one
_NEAR_ITS_SIZE = 0.15  # a size whose logarithm is this near 0 is not compared with the real one
_SHRINKING = (1.0, 0.85, 0.7, 0.6, 0.5, 0.5)  # the sizes of the later tries

_MISFIT_PENALTY = 60.0
_LAST_MISFIT_PENALTY = 1e4  # so high that the last try takes any place with room
_LEAST_KEPT = 0.7  # the share that must remain of a shape that is cut off by an edge

# Cells between a part's detected outline and a defect that reaches it, or one that does not.
_OVERHANGING_MARGIN = 0.25
_INNER_MARGIN = 0.75


@dataclass(frozen=True, eq=False)
class TargetMask:
    """Where a new defect goes: a `mask` that covers its tight `box` on a photo, and the outline and warp behind it."""

    mask: Tensor
    box: Box
    outline: Outline
    warp: Warp

    @classmethod
    def cut(cls, mask: Tensor, box: Box, outline: Outline, warp: Warp) -> "TargetMask":
        """Make a target mask from a mask that covers `box`, by trimming its empty margins."""
        top, left, bottom, right = bounds(mask)
        tight = slice(box[0].start + top, box[0].start + bottom), slice(box[1].start + left, box[1].start + right)
        return cls(mask[top:bottom, left:right], tight, outline, warp)

    @classmethod
    def in_place(cls, mask: Tensor) -> "TargetMask":
        """A mask on a whole photo, exactly where it is."""
        outline = Outline(mask)
        return cls(outline.mask, outline.box, outline, outline.pose)

    def within(self, box: Box) -> Tensor:
        """Return the mask as it lies in another box of the photo."""
        return onto(self.mask, self.box, box)


@dataclass(frozen=True, eq=False)
class Search:
    """A search for a place for one shape on one photo.

    Attributes:
        outline: The shape to place.
        room: The region in which it may lie.
        likeness: Scores each place against the real defect's. Without it, all places with room are equally good.
        overhangs: Whether the region's edge may cut off some of the shape, as it does a chip.
        boxed: Whether the shape stays nearly upright and is replaced by its bounding box.
        variety: The largest factor by which the shape's size is multiplied or divided.
        taken: The masks already on this photo, from which the shape keeps away.
    """

    outline: Outline
    room: AllowedRegion
    likeness: Likeness | None = None
    overhangs: bool = False
    boxed: bool = False
    variety: float = 1.0
    taken: Sequence[TargetMask] = ()

    def run(self, rng: Generator) -> TargetMask | None:
        """Return a target mask, or None if the shape has no room even at half size."""
        tries = self._tries(rng)
        for number, (scale, max_cost) in enumerate(tries, 1):
            warp = self._random_warp(scale, rng)
            penalty = _MISFIT_PENALTY if number < len(tries) else _LAST_MISFIT_PENALTY
            even, refined = self._poses(warp, rng, penalty)
            for pose in _good_poses(even, refined, max_cost, rng):
                posed = replace(warp, angle=float(pose[_ANGLE]), centre=pose[_CENTRE])
                if target := self._target_mask(posed):
                    return target
        return None

    def _tries(self, rng: Generator) -> list[tuple[float, float]]:
        """Draw a size, and return the scales to try in turn, each with the highest cost that it may have.

        A size that suits the photo much worse than the real size does, as a larger arc suits a rim, is pulled back
        towards the real size. After that the shape shrinks, and any cost will do.
        """
        size = self.variety ** rng.uniform(-1, 1)
        max_cost = math.inf
        if self.likeness and abs(math.log(size)) > _NEAR_ITS_SIZE:
            _, at_real_size = self._poses(Warp(torch.ones(2)), rng, _MISFIT_PENALTY)
            max_cost = _SIZE_TOLERANCE.limit(at_real_size)
        near_real_size = min(size, 1) ** 0.2
        shrinking = [(near_real_size * shrink, math.inf) for shrink in _SHRINKING]
        return [(size, max_cost), (size**0.5, max_cost), *shrinking]

    def _random_warp(self, scale: float, rng: Generator) -> Warp:
        """Draw a slight stretch and bend, and perhaps a mirroring. The angle and centre are left to the search."""
        squash, curve, sway, mirror = rng.uniform(-1, 1, 4).tolist()
        length, width = self.outline.spread.tolist()
        flexibility = 0.3 if self.overhangs else 1.0  # a chip has to keep to its edge
        stretch = scale * (1 + 0.12 * flexibility) ** torch.tensor([squash, -squash])
        stretch[1] *= math.copysign(1, mirror)
        return Warp(
            stretch, curve=0.1 * flexibility * curve / length, sway=0.3 * flexibility * sway * width, wave=1 / width
        )

    def _poses(self, warp: Warp, rng: Generator, penalty: float) -> tuple[Tensor, Tensor]:
        """Return scored poses drawn evenly over the region, and the best of them after a local random search.

        `penalty` is the cost of a shape that has no room.
        """
        probes = warp.shaped(self.outline.probes)
        upright = self.outline.pose.angle * math.copysign(1, warp.stretch[1])

        def score(angles: Tensor, centres: Tensor) -> Tensor:
            if self.boxed:
                angles = _nearly_upright(angles, upright)
            misfit = self._misfit(turned(probes, angles) + centres[:, None])
            unlikeness = self.likeness(warp.stretch, angles, centres) if self.likeness else 0
            return torch.column_stack([angles, centres, unlikeness + misfit * penalty, misfit == 0])

        # Each pose puts one point of the shape in the region. The centre would not do: an arc's lies off the arc.
        cells = self.room.cells
        cell_size = self.room.depth.cell
        angles = _tensor(rng.uniform(0, 2 * math.pi, _POSES))
        anchors = cells[rng.integers(len(cells), size=_POSES)]
        anchors += _tensor(rng.uniform(-0.5, 0.5, (_POSES, 2))) * cell_size
        even = score(angles, anchors - turned(probes[-1:], angles)[:, 0])

        # In each round, each of the best poses is replaced by the best of itself and a few random neighbours.
        spacing = float(cell_size[0]) * math.sqrt(len(cells) / _POSES)
        step = spacing * 4 + 1
        reach = torch.tensor([0.4, step, step])  # in radians, rows and columns
        refined = even
        for fineness in 0.55 ** np.arange(_ROUNDS):
            best = refined[refined[:, _COST].argsort(stable=True)[:_BEST]]
            moves = _tensor(rng.normal(0, fineness, (_NEIGHBOURS, len(best), 3))) * reach
            moved = (best[:, _ANGLE_AND_CENTRE] + moves).flatten(0, 1)
            neighbours = score(moved[:, _ANGLE], moved[:, _CENTRE]).view(_NEIGHBOURS, len(best), -1)
            candidates = torch.cat([best[None], neighbours])
            winners = candidates[..., _COST].argmin(0)
            refined = candidates[winners, torch.arange(len(best))]
        return even, refined

    def _misfit(self, points: Tensor) -> Tensor:
        """Return, for each pose's (P, 2) points, 0 if they have room, and more the further they are from having it."""
        if self.boxed and not self.overhangs:
            points = _box_grid(points)
        depth = self.room.depth_at(points) / float(self.room.depth.cell[0])
        if not self.overhangs and self.room.exact is None:
            depth = depth - 1  # keep one cell away from a detected outline
        misfit = (depth < 0).float().mean(1)
        if self.overhangs:
            misfit = (misfit - (1 - _LEAST_KEPT)).clamp(min=0)
        how_far_out = (-depth).clamp(0, 8).mean(1) / 8
        misfit = torch.where(misfit > 0, misfit + how_far_out, misfit)
        for other in self.taken:
            misfit += _share_on(points, other)
        return misfit

    def _target_mask(self, warp: Warp) -> TargetMask | None:
        """Draw the shape in full, and return it unless too much of it is cut off or it is too near a taken mask."""
        shape, shape_box = self.outline.draw(warp)
        if self.boxed:
            shape = bounding_box(shape)
        box = grown(shape_box, 0, self.room.size)
        if any(side.start >= side.stop for side in box):
            return None
        if self.overhangs:
            margin = _OVERHANGING_MARGIN
            least_kept = _LEAST_KEPT * 0.7 if self.boxed else _LEAST_KEPT
        else:
            margin = _INNER_MARGIN
            least_kept = 1
        mask = onto(shape, shape_box, box) & self.room.holds(box, margin)
        if mask.count_nonzero() < least_kept * shape.count_nonzero():
            return None
        target = TargetMask.cut(mask, box, self.outline, warp)
        return target if all(_apart(target, other, self.room.size) for other in self.taken) else None


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float()


def _nearly_upright(angles: Tensor, upright: float) -> Tensor:
    """Bring each angle to within MAX_TURN of the nearest whole number of quarter turns from `upright`."""
    tilt = (angles - upright + math.pi / 4) % (math.pi / 2) - math.pi / 4
    max_tilt = math.radians(MAX_TURN)
    return angles - tilt + tilt.clamp(-max_tilt, max_tilt)


def _box_grid(points: Tensor) -> Tensor:
    """Return, for each pose's points, a grid of 4 x 4 points that fills their bounding box."""
    top_left = points.amin(1, keepdim=True)
    bottom_right = points.amax(1, keepdim=True)
    steps = torch.linspace(0, 1, 4)
    return top_left + (bottom_right - top_left) * torch.cartesian_prod(steps, steps)


def _share_on(points: Tensor, target: TargetMask) -> Tensor:
    """Return, for each pose, the share of its points that lie on a target mask."""
    corner = torch.tensor([side.start for side in target.box])
    pixels = (points - corner).long()
    in_box = ((pixels >= 0) & (pixels < torch.tensor(target.mask.shape))).all(2)
    rows, columns = torch.where(in_box[..., None], pixels, 0).unbind(2)  # any valid index will do outside the box
    return (in_box & target.mask[rows, columns]).float().mean(1)


def _good_poses(even: Tensor, refined: Tensor, max_cost: float, rng: Generator) -> Iterator[Tensor]:
    """Yield a few of the poses that fit and are about as good as the best, in random order.

    If many of the evenly drawn poses are that good, they come before the refined ones.
    """
    limit = min(_POSE_TOLERANCE.limit(refined), max_cost)

    def good(poses: Tensor) -> Tensor:
        return poses[(poses[:, _COST] <= limit) & (poses[:, _FITS] > 0)]

    even = good(even)
    refined = good(refined)
    groups = [even, refined] if len(even) >= _BEST // 2 else [torch.cat([even, refined])]
    for poses in groups:
        yield from poses[rng.permutation(len(poses))[:_DRAWN]]


def _apart(target: TargetMask, other: TargetMask, size: tuple[int, int]) -> bool:
    """Return whether two masks are far enough apart for an export to count them as two instances."""
    box = grown(target.box, GAP + 1, size)
    near = ndimage.maximum_filter(target.within(box).numpy(), 2 * GAP + 3)
    return not (near & other.within(box).numpy()).any()
