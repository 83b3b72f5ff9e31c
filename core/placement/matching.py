"""How well a template matches a photo: at every position at once by FFT, or at chosen poses by sampling it.

Both compute the same weighted moments of the photo under the template, and `_costs` turns those into costs.
"""

import math
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy import fft
from torch import Tensor

from .raster import Array, Raster, frame_depth
from .surroundings import Template

_TONE_WEIGHT = 0.15  # light varies between photos, so a difference of means counts for less than one of structure
_FRAME_COST = 0.2**2  # of a defect that belongs at the photo's edge, and lies nowhere near it


class Costs(NamedTuple):
    """Mean squared differences from the template, for pixel values from 0 to 1.

    `residual` is the difference once both means are taken off. `structure` adds the difference of the two standard
    deviations, without which a flat backdrop would match a rough surface best. `tone` is the difference of the means,
    and `total` adds a share of that.
    """

    residual: Array
    structure: Array
    tone: Array
    total: Array

    def at(self, index: int) -> "Costs":
        """The costs of one pose at one place, by its flat index."""
        return Costs(*(np.asarray(values.flat[index]) for values in self))


def _costs(template: Template, tone: Array, square: Array, covariance: Array, off_edge: Array | None) -> Costs:
    """Turn the moments of the photo's values, less the template's mean, into costs. `tone` is their mean, squared.

    `off_edge` is the share of the points from beyond the frame that landed inside it.
    """
    variance = np.maximum(square - tone, 0)
    residual = variance - 2 * covariance + template.variance
    structure = residual + np.square(np.sqrt(variance) - math.sqrt(template.variance))
    if off_edge is not None:
        structure += _FRAME_COST * off_edge
    return Costs(residual, structure, tone, structure + _TONE_WEIGHT * tone)


def costs_everywhere(template: Template, surface: Raster, offsets: Tensor, beyond_frame: Tensor) -> Costs:
    """The (poses, H, W) costs of centring each pose on each cell of a whole photo's map.

    `offsets` and `beyond_frame` are the template's two sets of points in each pose, as (poses, points, 2) pixels.
    """
    _, height, width = surface.values.shape
    cells, beyond_cells = ((points / surface.cell).round().long().numpy() for points in (offsets, beyond_frame))
    both = np.abs(np.concatenate([cells, beyond_cells], axis=1))
    down, across = int(both[..., 0].max()), int(both[..., 1].max())
    size = fft.next_fast_len(height + 2 * down), fft.next_fast_len(width + 2 * across, real=True)
    padding = (down, size[0] - height - down), (across, size[1] - width - across)

    def kernel(cells: np.ndarray, weights: Array) -> np.ndarray:
        """The spectrum of each pose's weighted points. They are reversed, so that a product is a correlation."""
        shape = len(cells), 2 * down + 1, 2 * across + 1
        index = (np.arange(len(cells))[:, None] * shape[1] + down - cells[..., 0]) * shape[2] + across - cells[..., 1]
        grid = np.bincount(index.ravel(), np.tile(weights, len(cells)), math.prod(shape)).astype(np.float32)
        # Taking one axis at a time saves transforming the rows that are only padding.
        return fft.fft(fft.rfft(grid.reshape(shape), size[1]), size[0], axis=1, overwrite_x=True)

    def correlation(spectrum: np.ndarray) -> Array:
        rows = fft.ifft(spectrum, axis=1, overwrite_x=True)[:, 2 * down : 2 * down + height]
        return fft.irfft(rows, size[1])[..., 2 * across : 2 * across + width]

    weights = template.weights.numpy()
    padded = np.pad((surface.values - template.mean[:, None, None]).numpy(), ((0, 0), *padding), "edge")
    photo = fft.rfft2(padded)
    weighting = kernel(cells, weights)
    tone = reduce(iadd, (np.square(correlation(channel * weighting)) for channel in photo))
    square = correlation(fft.rfft2(np.square(padded).sum(0)) * weighting)
    pairs = zip(photo, template.deviations.numpy(), strict=True)
    covariance = correlation(reduce(iadd, (channel * kernel(cells, weights * one) for channel, one in pairs)))
    off_edge = None
    if count := len(template.beyond_frame):
        in_frame = fft.rfft2(np.pad(np.ones((height, width), np.float32), padding))
        off_edge = correlation(in_frame * kernel(beyond_cells, np.full(count, 1 / count)))
    return _costs(template, tone, square, covariance, off_edge)


def costs_at(template: Template, surface: Raster, points: Tensor, beyond_frame: Tensor, size: tuple[int, int]) -> Costs:
    """The cost of each pose, given its (poses, points, 2) places on a photo of `size` that `surface` shows part of."""
    weights = template.weights.numpy()
    values = surface.at(points).numpy() - template.mean.numpy()[:, None, None]
    tone = np.square(values @ weights).sum(0)
    square = (np.square(values) @ weights).sum(0)
    covariance = (values @ (template.deviations.numpy() * weights)[..., None]).sum(0)[:, 0]
    off_edge = (frame_depth(beyond_frame, size) > 0).float().mean(1).numpy() if len(template.beyond_frame) else None
    return _costs(template, tone, square, covariance, off_edge)
