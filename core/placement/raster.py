"""Provides coarse maps of a photo that can be read at any point, and the helpers for boxes and masks that they need.

A point is (row, column) in the photo's pixels, where pixel 0 spans 0 to 1. A cell is one element of a map.
"""

import math
from collections.abc import Sequence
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
        grid = np.empty(points.shape, np.float32)
        for axis, side in enumerate(self.box):  # grid_sample takes (x, y), from -1 to 1
            middle, half = (side.start + side.stop) / 2, (side.stop - side.start) / 2
            np.divide(points.numpy()[..., axis] - middle, half, out=grid[..., 1 - axis])
        return F.grid_sample(self.values[None], torch.from_numpy(grid)[None], mode, "border", align_corners=False)[0]

    def centres(self, cells: Map) -> Tensor:
        """Return the centres of the marked cells, as (N, 2) points of the photo."""
        return (torch.from_numpy(np.argwhere(cells)) + 0.5) * self.cell + self.origin


def pixel_centres(box: Box) -> Tensor:
    """Return the centre of every pixel in a box, as (H, W, 2) points."""
    rows, columns = (np.arange(side.start, side.stop) + 0.5 for side in box)
    centres = np.empty((len(rows), len(columns), 2), np.float32)
    centres[..., 0], centres[..., 1] = rows[:, None], columns
    return torch.from_numpy(centres)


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


def blurred(values: Tensor, sigma: float) -> Tensor:
    """Blur (..., H, W) values by a Gaussian that reaches 2.5 sigmas. The edge values are repeated beyond the edge."""
    reach = math.ceil(2.5 * sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    kernel = torch.from_numpy(taps / taps.sum()).float()
    # On pictures of a defect's size, adding up shifted copies is quicker than any library's convolution.
    padded = F.pad(values.reshape(1, -1, *values.shape[-2:]), (reach,) * 4, "replicate")[0]
    for axis in (1, 2):
        length = padded.shape[axis] - 2 * reach
        total = padded.narrow(axis, 0, length) * kernel[0]
        for start, tap in enumerate(kernel.tolist()[1:], 1):
            total.add_(padded.narrow(axis, start, length), alpha=tap)
        padded = total
    return padded.reshape(values.shape)


def nearest_inside(region: Map) -> tuple[NDArray[np.integer], ...]:
    """Return an index such that `image[index]` gives every pixel the value of the nearest pixel in the region."""
    return tuple(ndimage.distance_transform_edt(~region, return_distances=False, return_indices=True))


def joined_to(seeds: Map, region: Map, *, diagonally: bool = False) -> Map:
    """Return the pieces of a region that hold a seed. This is SciPy's binary propagation, but in one pass."""
    pieces, count = ndimage.label(region, np.ones((3, 3)) if diagonally else None)
    is_seeded = np.zeros(count + 1, bool)
    is_seeded[pieces[seeds & region]] = True
    return is_seeded.take(pieces)


def holes_filled(mask: Map) -> Map:
    """Return the mask with all that it encloses."""
    outside = np.pad(~mask, 1, constant_values=True)
    pieces, _ = ndimage.label(outside)
    return pieces[1:-1, 1:-1] != pieces[0, 0]


def dilated(mask: Map, side: int) -> Map:
    """Return the mask dilated by a square with an odd `side`, as a maximum filter would, but by doubling shifts."""
    result = np.pad(mask, side // 2)
    covered = 1
    while covered < side:
        shift = min(covered, side - covered)
        result = result[shift:] | result[:-shift]
        result = result[:, shift:] | result[:, :-shift]
        covered += shift
    return result


def beside(mask: Map) -> Map:
    """Return the mask with the pixels that share a side with it."""
    padded = np.pad(mask, 1)
    return mask | padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]


def values_at(pixels: Tensor, mask: Tensor | Map, most: int | None = None) -> Tensor:
    """Return `pixels[mask]` of (H, W, C) pixels, but sooner. With `most`, about that many are kept, evenly spread."""
    places = np.flatnonzero(np.asarray(mask))
    if most:
        places = places[:: 1 + len(places) // most]
    return torch.from_numpy(pixels.permute(2, 0, 1).flatten(1).numpy().take(places, axis=1)).T


def quantiles(values: Tensor | Array, shares: Sequence[float]) -> Array:
    """Return quantiles along the last axis, with the shares first. A full sort is quicker than NumPy's selection."""
    ordered = np.moveaxis(np.sort(np.asarray(values)), -1, 0)
    fractions, below = np.modf(np.multiply(shares, len(ordered) - 1))
    low, high = (ordered[np.minimum(below.astype(int) + step, len(ordered) - 1)] for step in (0, 1))
    return (low.T + (high - low).T * fractions.astype(ordered.dtype)).T


def gaps_closed(mask: Map, ratio: int) -> Map:
    """Return the mask closed by a square that reaches out by the root of its area over `ratio`."""
    reach = 1 + int(math.sqrt(np.count_nonzero(mask)) / ratio)
    return ~dilated(~dilated(np.pad(mask, reach), 2 * reach + 1), 2 * reach + 1)[reach:-reach, reach:-reach]


def piece_areas(mask: Map) -> NDArray[np.integer]:
    """Return, for each pixel of the mask, the area of the 8-connected piece that it lies in. Other pixels get 0."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3)))
    inside = pieces[mask]
    pieces[mask] = np.bincount(inside)[inside]
    return pieces
