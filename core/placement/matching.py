"""How well a template matches a photo: at every position at once by FFT, or at chosen poses by sampling it.

Both compute the same weighted moments of the photo under the template, and `_costs` turns those into costs.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from .raster import Raster, frame_depth
from .surroundings import Template

_TONE_WEIGHT = 0.15  # light varies between photos, so a difference of means counts for less than one of structure
_FRAME_COST = 0.2**2  # of a defect that belongs at the photo's edge, and lies nowhere near it


class Costs(NamedTuple):
    """Mean squared differences from the template, for pixel values from 0 to 1.

    `residual` is the difference once both means are taken off. `structure` adds the difference of the two standard
    deviations, without which a flat backdrop would match a rough surface best. `tone` is the difference of the means,
    and `total` adds a share of that.
    """

    residual: Tensor
    structure: Tensor
    tone: Tensor
    total: Tensor


def _costs(template: Template, mean: Tensor, square: Tensor, covariance: Tensor, off_edge: Tensor | float) -> Costs:
    """Turn the moments of the photo's values, less the template's mean, into costs. `mean` has the channels first.

    `off_edge` is the share of the points from beyond the frame that landed inside it.
    """
    tone = mean.square().sum(0)
    variance = (square - tone).clamp(min=0)
    residual = variance - 2 * covariance + template.variance
    contrast = (variance.sqrt() - math.sqrt(template.variance)).square()
    structure = residual + contrast + _FRAME_COST * off_edge
    return Costs(residual, structure, tone, structure + _TONE_WEIGHT * tone)


def costs_everywhere(template: Template, surface: Raster, offsets: Tensor, beyond_frame: Tensor) -> Costs:
    """The (poses, H, W) costs of centring each pose on each cell of a whole photo's map.

    `offsets` and `beyond_frame` are the template's two sets of points in each pose, as (poses, points, 2) pixels.
    """
    channels, height, width = surface.values.shape
    cells = (offsets / surface.cell).round().long()
    beyond_cells = (beyond_frame / surface.cell).round().long()
    down, across = torch.cat([cells, beyond_cells], dim=1).abs().amax((0, 1)).tolist()
    size = next_fast_len(height + 2 * down, real=True), next_fast_len(width + 2 * across, real=True)
    padding = across, size[1] - width - across, down, size[0] - height - down

    def kernel(cells: Tensor, weights: Tensor) -> Tensor:
        """The conjugate spectrum of each pose's weighted points, so that a product with it is a correlation."""
        index = (cells[..., 0] + down) * size[1] + cells[..., 1] + across
        grid = torch.zeros(len(cells), size[0] * size[1]).scatter_add_(1, index, weights.expand(index.shape))
        return torch.fft.rfft2(grid.view(-1, *size)).conj_physical_()

    def correlation(spectrum: Tensor) -> Tensor:
        return torch.fft.irfft2(spectrum, size)[..., :height, :width]

    padded = F.pad(surface.values[None] - template.mean[:, None, None], padding, "replicate")[0]
    photo = torch.fft.rfft2(padded)
    weights = kernel(cells, template.weights)
    mean = torch.stack([correlation(channel * weights) for channel in photo])
    square = correlation(torch.fft.rfft2(padded.square().sum(0)) * weights)
    products = (photo[n] * kernel(cells, template.weights * template.deviations[n]) for n in range(channels))
    covariance = correlation(sum(products, start=torch.zeros(())))
    off_edge: Tensor | float = 0.0
    if count := len(template.beyond_frame):
        in_frame = torch.fft.rfft2(F.pad(torch.ones(height, width), padding))
        off_edge = correlation(in_frame * kernel(beyond_cells, torch.full((count,), 1 / count)))
    return _costs(template, mean, square, covariance, off_edge)


def costs_at(template: Template, surface: Raster, points: Tensor, beyond_frame: Tensor, size: tuple[int, int]) -> Costs:
    """The cost of each pose, given its (poses, points, 2) places on a photo of `size` that `surface` shows part of."""
    values = surface.at(points) - template.mean[:, None, None]
    mean = values @ template.weights
    square = values.square().sum(0) @ template.weights
    covariance = (values * template.deviations[:, None]).sum(0) @ template.weights
    off_edge = (frame_depth(beyond_frame, size) > 0).float().mean(1) if len(template.beyond_frame) else 0.0
    return _costs(template, mean, square, covariance, off_edge)
