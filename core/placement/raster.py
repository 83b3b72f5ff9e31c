"""Provides coarse maps of a photo that can be read at any point, and the helpers for boxes and masks that they need.

A point is (row, column) in the photo's pixels, where pixel 0 spans 0 to 1. A cell is one element of a map.
"""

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


@dataclass(frozen=True, eq=False)
class Raster:
    """A map of (C, h, w) values that covers a `box` of a photo. Beyond the box, its edge values are repeated."""

    values: Tensor
    box: Box

    @cached_property
    def origin(self) -> Tensor:
        """The point at the top left corner of the box."""
        return torch.tensor([float(side.start) for side in self.box])

    @cached_property
    def extent(self) -> Tensor:
        """The height and width of the box, in pixels."""
        return torch.tensor([float(side.stop - side.start) for side in self.box])

    @cached_property
    def cell(self) -> Tensor:
        """The height and width of one cell, in pixels."""
        return self.extent / torch.tensor(self.values.shape[1:])

    def at(self, points: Tensor, mode: str = "bilinear") -> Tensor:
        """Interpolate the map at (A, B, 2) points of the photo, and return (C, A, B) values."""
        normalised = (points - self.origin) * (2 / self.extent) - 1
        grid = normalised.flip(-1)  # grid_sample takes (x, y)
        return F.grid_sample(self.values[None], grid[None], mode, padding_mode="border", align_corners=False)[0]

    def centres(self, cells: Map) -> Tensor:
        """Return the centres of the marked cells, as (N, 2) points of the photo."""
        return (torch.from_numpy(np.argwhere(cells)) + 0.5) * self.cell + self.origin


def pixel_centres(box: Box) -> Tensor:
    """Return the centre of every pixel in a box, as (H, W, 2) points."""
    rows, columns = (torch.arange(side.start, side.stop) + 0.5 for side in box)
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij"), dim=2)


def grown(box: Box, margin: float, size: tuple[int, int] | torch.Size) -> Box:
    """Return the box with a margin added on every side, clipped to a photo of `size`."""
    reach = math.ceil(margin)
    rows = slice(max(box[0].start - reach, 0), min(box[0].stop + reach, size[0]))
    columns = slice(max(box[1].start - reach, 0), min(box[1].stop + reach, size[1]))
    return rows, columns


def whole(size: tuple[int, int] | torch.Size) -> Box:
    """Return the box that covers all of a photo of `size`."""
    return slice(0, size[0]), slice(0, size[1])


def onto(mask: Tensor, source: Box, target: Box) -> Tensor:
    """Given a mask that covers the `source` box of a photo, return it on the `target` box, and false elsewhere."""
    out = torch.zeros([side.stop - side.start for side in target], dtype=torch.bool)
    rows = slice(max(source[0].start, target[0].start), min(source[0].stop, target[0].stop))
    columns = slice(max(source[1].start, target[1].start), min(source[1].stop, target[1].stop))
    if rows.start < rows.stop and columns.start < columns.stop:
        shared = rows, columns
        out[relative(shared, target)] = mask[relative(shared, source)]
    return out


def relative(box: Box, outer: Box) -> Box:
    """Return `box` counted from the top left corner of `outer`."""
    top, left = outer[0].start, outer[1].start
    return slice(box[0].start - top, box[0].stop - top), slice(box[1].start - left, box[1].stop - left)


def frame_depth(points: Tensor, size: tuple[int, int]) -> Tensor:
    """Return each point's distance in pixels from the nearest edge of a photo of `size`, negative beyond it."""
    return torch.minimum(points, torch.tensor(size) - points).amin(-1)


def nearest_inside(region: Map) -> tuple[NDArray[np.integer], ...]:
    """Return an index such that `image[index]` gives every pixel the value of the nearest pixel in the region."""
    return tuple(ndimage.distance_transform_edt(~region, return_distances=False, return_indices=True))


def gaps_closed(mask: Map, ratio: int) -> Map:
    """Return the mask closed by a square that reaches out by the root of its area over `ratio`."""
    reach = 1 + int(math.sqrt(mask.sum()) / ratio)
    return ndimage.grey_closing(np.pad(mask, reach), 2 * reach + 1)[reach:-reach, reach:-reach]


def piece_areas(mask: Map) -> NDArray[np.integer]:
    """Return, for each pixel of the mask, the area of the 8-connected piece that it lies in. Other pixels get 0."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(pieces.ravel())
    return np.where(mask, areas[pieces], 0)
