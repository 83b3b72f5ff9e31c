"""Splits the user's masks of places into their separate spots, each of which gets a defect of its own."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ..data.instances import Instance, instances
from ..data.sets import MaskFile
from ..errors import InputError
from .raster import onto, whole

MAX_SPOTS = 64
_CRUMB = 16  # pixels: a spot this small is a slip of the brush, if it is under half of the largest


def _found(mask: Tensor) -> list[Instance]:
    """The spots of a mask, largest first. They are what a dataset's labels would count as separate defects."""
    found = sorted(instances(mask), key=lambda spot: -spot.mask.sum())
    least = min(_CRUMB, found[0].mask.sum() / 2)
    return [spot for spot in found if spot.mask.sum() >= least]


def _on_photo(spot: Instance) -> Tensor:
    height, width = spot.mask.shape
    box = slice(spot.top, spot.top + height), slice(spot.left, spot.left + width)
    return onto(torch.from_numpy(spot.mask), box, whole(spot.size))


def _require_few(count: int, name: str) -> int:
    if count > MAX_SPOTS:
        raise InputError(f"{name} has {count} separate spots, and the limit is {MAX_SPOTS}. Paint fewer.")
    return count


def spots(mask: Tensor, name: str) -> list[Tensor]:
    """Return a mask of the same size for each spot, largest first."""
    found = _found(mask)
    _require_few(len(found), name)
    return [_on_photo(spot) for spot in found]


class UsersMasks:
    """The user's masks, which a job with this many good `photos` uses in turn.

    As many masks as photos are kept as pairs. Otherwise each round shifts them by one, so all meet every photo.
    """

    def __init__(self, masks: Sequence[MaskFile], photos: int, per_image: int) -> None:
        self._masks = masks
        self._photos = photos
        self._per_image = per_image
        self._spots = lru_cache(per_image)(lambda mask: _found(mask.read()))

    def mask(self, sample: int, position: int = 0) -> MaskFile:
        """The mask whose turn it is for one defect of a sample."""
        count = len(self._masks)
        shift = 0 if count == self._photos else sample // math.lcm(count, self._photos)
        return self._masks[(sample * self._per_image + position + shift) % count]

    def spot_count(self, sample: int) -> int:
        """The number of defects that a sample gets if its mask stays in place."""
        mask = self.mask(sample)
        return _require_few(len(self._spots(mask)), f"The mask {mask.name}")

    def spot(self, sample: int, position: int) -> Tensor:
        """One spot of a mask that stays in place."""
        return _on_photo(self._spots(self.mask(sample))[position])

    def shape(self, sample: int, position: int, share: float) -> Tensor:
        """A shape to be moved elsewhere. `share`, from 0 to 1, chooses among the spots of the mask whose turn it is."""
        found = self._spots(self.mask(sample, position))
        return _on_photo(found[int(share * len(found))])
