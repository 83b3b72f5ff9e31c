"""What the planner decides for one try."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.augment import Move
from ..data.labels import Label
from ..data.photos import Box, Photo
from .search import TargetMask


class Try(NamedTuple):
    """One try at sample `number` of the type `defect`."""

    defect: str
    number: int
    attempt: int = 0


class Target(NamedTuple):
    """One new defect: its type, the number of its real one, its mask, and the seed for drawing it.

    If it shares the window of another sample's defect, `anchor` is that defect's box.
    """

    defect: str
    reference: int
    mask: TargetMask
    seed: int
    anchor: Box | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """What one try is to draw. `photo` is good photo number `good`, after `move`.

    `repeat` says that other tries have this very photo and mask too.
    `skipped` numbers the good photos that were tried first, and had no place.
    `carried` are the labels of the real defects that the photo shows, after the move.
    """

    key: Try
    good: int
    move: Move
    photo: Photo
    targets: Sequence[Target]
    repeat: bool
    skipped: Sequence[int]
    carried: Sequence[Label] = ()

    def mask(self) -> Tensor:
        """All the target masks, on the whole photo."""
        mask = torch.zeros(self.photo.size, dtype=torch.bool)
        for target in self.targets:
            mask[target.mask.box] |= target.mask.mask
        return mask
