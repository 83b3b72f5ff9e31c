"""Separating the defects that one mask marks, so that each is a reference of its own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import regionprops
from torch import Tensor

from ..data.instances import GAP
from ..data.photos import Box, Photo
from ..data.sets import DefectSet, RealDefect, digest, require_defect
from .raster import grown, onto, whole

_ELONGATED = 3  # a piece this many times as long as it is wide may be part of a broken line
_LINE_REACH = 0.3  # such a piece reaches out by this share of its length
_CRUMB = 6  # a defect of fewer pixels is a slip of the brush, if the largest is far larger
_FAR_LARGER = 20

Piece = tuple[Box, Tensor]
"""One defect's tight box on its photo, and its mask on that box."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SeparateDefect(RealDefect):
    """One defect of a photo. `on_photo` holds every labelled defect of that photo, of any type, itself included."""

    box: Box
    on_photo: Sequence[Piece]

    def all_defects(self, size: tuple[int, int]) -> Tensor:
        mask = torch.zeros(size, dtype=torch.bool)
        for box, piece in self.on_photo:
            mask[box] |= piece
        return mask


def pieces(mask: Tensor) -> list[Piece]:
    """The separate defects in a mask, largest first. Pieces of one crack stay together."""
    array = mask.numpy()
    reached = np.zeros_like(array)
    labels, _ = ndimage.label(array, np.ones((3, 3)))
    for region in regionprops(labels):
        top, left, bottom, right = region.bbox
        length = math.hypot(bottom - top, right - left)
        is_line = length > _ELONGATED * region.area / length * 2
        reach = max(GAP / 2 + 0.5, _LINE_REACH * length if is_line else 0)
        box = grown(region.slice, reach, array.shape)
        reached[box] |= ndimage.distance_transform_edt(labels[box] != region.label) <= reach
    groups, _ = ndimage.label(reached, np.ones((3, 3)))
    found = sorted(regionprops(groups * array), key=lambda region: -region.area)
    least = min(_CRUMB, found[0].area / _FAR_LARGER)
    return [(region.slice, torch.from_numpy(region.image)) for region in found if region.area >= least]


def separated(inputs: DefectSet) -> DefectSet:
    """The same set, with a `SeparateDefect` for each separate defect of each mask."""
    by_photo: dict[str, list[Piece]] = defaultdict(list)

    def split(real: RealDefect) -> Iterator[SeparateDefect]:
        photo, mask = real.read()
        on_photo = by_photo[digest(photo.array)]
        for box, piece in pieces(require_defect(mask, "The defect's mask")):
            on_photo.append((box, piece))
            read = partial(_read_piece, real, box, piece)
            yield SeparateDefect(real.name, real.mask_name, read, real.digest, box=box, on_photo=on_photo)

    defects = {kind: [one for real in found for one in split(real)] for kind, found in inputs.defects.items()}
    return replace(inputs, defects=defects)


def _read_piece(real: RealDefect, box: Box, piece: Tensor) -> tuple[Photo, Tensor]:
    photo, _ = real.read()
    return photo, onto(piece, box, whole(photo.size))
