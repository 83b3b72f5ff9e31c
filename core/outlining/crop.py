"""Cuts a box and its surroundings out of a photo, at the size at which outlines are found."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..data.photos import Box, Photo, rgb
from ..errors import InputError

Mask = NDArray[np.bool_]
Values = NDArray[np.floating]

_MOST_PIXELS = 512 * 512  # a larger crop is scaled down to this area
_LEAST_MARGIN = 8
_LEAST_RANGE = np.float32(1e-3)  # so that rounding errors in a flat crop are not stretched into a texture


@dataclass(frozen=True, eq=False)
class Crop:
    """The RGB `pixels` in and round a `box`, whose size on the photo is `full_size`.

    `surface` marks the pixels that lie in no box. The pixels are stretched to run from 0 to 1, so that neither the
    exposure nor the bit depth matters.
    """

    pixels: Values
    box: Box
    surface: Mask
    full_size: tuple[int, int]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Crop) and self.digest() == other.digest()

    def __hash__(self) -> int:
        return hash(self.digest())

    @classmethod
    def around(cls, photo: Photo, box: Box, others: Sequence[Box]) -> "Crop":
        """Crop to about twice the box's size, as far as the photo reaches. A narrow box gets more room at its sides."""
        rows, columns = _ranges(box, photo.size)
        if not rows or not columns:
            raise InputError("A box covers no pixel of its photo. Check that the labels belong to this photo.")
        least = max(_LEAST_MARGIN, len(rows) // 4, len(columns) // 4)
        down, across = (_widened(side, max(least, len(side) // 2)) for side in (rows, columns))
        window = replace(photo, array=photo.array[down, across, :3])
        scale = min(1, math.sqrt(_MOST_PIXELS / math.prod(window.size)))
        size = math.ceil(scale * window.size[0]), math.ceil(scale * window.size[1])

        def moved(one: Box) -> Box:
            first, second = _ranges(one, photo.size)
            return (
                _scaled(first, down.start, size[0] / window.size[0]),
                _scaled(second, across.start, size[1] / window.size[1]),
            )

        surface = np.ones(size, bool)
        for one in (box, *others):
            surface[moved(one)] = False
        sparse = slice(None, None, max(1, int(0.25 / scale)))  # spares the memory of a huge crop in floats
        pixels = rgb(resized(window.pixels((sparse, sparse)).permute(2, 0, 1), size).permute(1, 2, 0)).numpy()
        stretched = (pixels - pixels.min()) / max(np.ptp(pixels), _LEAST_RANGE)
        return cls(stretched, moved(box), surface, (len(rows), len(columns)))

    @cached_property
    def inside(self) -> Mask:
        """The box, as a mask of the crop's size."""
        inside = np.zeros_like(self.surface)
        inside[self.box] = True
        return inside

    @property
    def box_size(self) -> tuple[int, int]:
        height, width = self.surface[self.box].shape
        return height, width

    def digest(self) -> str:
        """Return a digest of all that an outline depends on."""
        described = repr((self.pixels.shape, self.box, self.full_size)).encode()
        return hashlib.sha256(described + self.pixels.tobytes() + self.surface.tobytes()).hexdigest()


def resized(planes: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resample a (C, H, W) tensor."""
    return F.interpolate(planes[None], size, mode="bilinear", antialias=True)[0]


def resized_mask(mask: Mask, size: tuple[int, int]) -> Mask:
    """Resample a mask that is not empty to one that is not empty."""
    coverage = resized(torch.from_numpy(mask)[None].float(), size)[0].numpy()
    return coverage >= coverage.max() / 2


def _ranges(box: Box, size: tuple[int, int]) -> tuple[range, range]:
    return range(size[0])[box[0]], range(size[1])[box[1]]


def _widened(side: range, margin: int) -> slice:
    return slice(max(side.start - margin, 0), side.stop + margin)


def _scaled(side: range, origin: int, scale: float) -> slice:
    """Convert rows or columns of the photo to the crop's. Rounding is outwards, so that a thin box keeps a pixel."""
    start, stop = (max(end - origin, 0) * scale for end in (side.start, side.stop))
    return slice(math.floor(start), math.ceil(stop))
