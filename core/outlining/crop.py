"""Cuts a box and its surroundings out of a photo."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.photos import Box, Photo, rgb
from ..errors import InputError

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Crop:
    """RGB `pixels` round a `box`. `surface` marks those that lie in no box."""

    pixels: NDArray[np.float32]
    box: Box
    surface: Mask

    @classmethod
    def around(cls, photo: Photo, box: Box, others: Sequence[Box]) -> "Crop":
        spans = [side.indices(size)[:2] for side, size in zip(box, photo.size, strict=True)]
        if any(stop <= start for start, stop in spans):
            raise InputError("A box covers no pixel of its photo. Check that the labels belong to this photo.")
        margin = max(8, *((stop - start) // 2 for start, stop in spans))
        rows, columns = (slice(max(start - margin, 0), stop + margin) for start, stop in spans)

        def moved(one: Box) -> Box:
            down, across = (
                slice(*(max(end - window.start, 0) for end in side.indices(size)[:2]))
                for side, size, window in zip(one, photo.size, (rows, columns), strict=True)
            )
            return down, across

        pixels = rgb(photo.pixels((rows, columns))).contiguous().numpy()
        surface = np.ones(pixels.shape[:2], bool)
        for one in (box, *others):
            surface[moved(one)] = False
        return cls(pixels, moved(box), surface)

    def restored(self, mask: Mask) -> Tensor:
        return torch.from_numpy(mask.copy() if mask.any() else ~mask)

    def digest(self) -> str:
        described = repr((self.pixels.shape, self.box)).encode()
        return hashlib.sha256(described + self.pixels.tobytes() + self.surface.tobytes()).hexdigest()
