"""Coarse maps of a photo that can be read at any point. Points are (row, column), and pixel 0 spans 0 to 1."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ..data.photos import Box

Map = NDArray[np.bool_]
Array = NDArray[np.floating]
_AREA = 256**2  # maps are made at about this many cells


@dataclass(frozen=True, eq=False)
class Raster:
    """(C, h, w) values that cover a `box` of a photo. Beyond it, its edge is repeated."""

    values: Tensor
    box: Box

    @cached_property
    def origin(self) -> Tensor:
        return torch.tensor([float(side.start) for side in self.box])

    @cached_property
    def extent(self) -> Tensor:
        return torch.tensor([float(side.stop - side.start) for side in self.box])

    @cached_property
    def cell(self) -> Tensor:
        return self.extent / torch.tensor(self.values.shape[1:])

    def at(self, points: Tensor, mode: str = "bilinear") -> Tensor:
        """(C, A, B) values at (A, B, 2) points."""
        grid = ((points - self.origin) * (2 / self.extent) - 1).flip(-1)
        return F.grid_sample(self.values[None], grid[None], mode, "border", False)[0]

    def centres(self, cells: Map) -> Tensor:
        return (torch.from_numpy(np.argwhere(cells)) + 0.5) * self.cell + self.origin


def map_size(box: Box) -> tuple[int, int]:
    height, width = (side.stop - side.start for side in box)
    scale = min(1, math.sqrt(_AREA / (height * width)))
    return max(1, round(height * scale)), max(1, round(width * scale))


def pixel_centres(box: Box) -> Tensor:
    rows, columns = (torch.arange(side.start, side.stop) + 0.5 for side in box)
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij"), dim=2)


def grown(box: Box, margin: float, size: tuple[int, int] | torch.Size) -> Box:
    """A box with a margin, as far as the photo goes."""
    reach = math.ceil(margin)
    rows, columns = (
        slice(max(side.start - reach, 0), min(side.stop + reach, end)) for side, end in zip(box, size, strict=True)
    )
    return rows, columns


def whole(size: tuple[int, int] | torch.Size) -> Box:
    return slice(0, size[0]), slice(0, size[1])


def onto(mask: Tensor, source: Box, target: Box) -> Tensor:
    """A mask that covers one box of a photo, on another."""
    out = torch.zeros([side.stop - side.start for side in target], dtype=torch.bool)
    shared = [(max(one.start, two.start), min(one.stop, two.stop)) for one, two in zip(source, target, strict=True)]
    if all(start < stop for start, stop in shared):
        taken, put = (
            tuple(slice(start - side.start, stop - side.start) for (start, stop), side in zip(shared, box, strict=True))
            for box in (source, target)
        )
        out[put] = mask[taken]
    return out


def signed_depth(region: Map) -> Array:
    """Cells from the region's outline: above 0 inside it, and below outside."""
    if region.all():
        return np.full(region.shape, float(max(region.shape)))
    return np.where(region, ndimage.distance_transform_edt(region) - 0.5, 0.5 - ndimage.distance_transform_edt(~region))


def frame_depth(points: Tensor, size: tuple[int, int]) -> Tensor:
    """Pixels from the nearest edge of the photo."""
    return torch.minimum(points, torch.tensor(size) - points).amin(-1)


def nearest_inside(region: Map) -> tuple[NDArray[np.integer], ...]:
    """An index that takes every place to the nearest one in the region."""
    return tuple(ndimage.distance_transform_edt(~region, return_distances=False, return_indices=True))


def piece_areas(mask: Map) -> NDArray[np.integer]:
    """For each pixel, the area of the connected piece that it lies in."""
    pieces = ndimage.label(mask, np.ones((3, 3)))[0]
    return np.bincount(pieces.ravel())[pieces] * mask
