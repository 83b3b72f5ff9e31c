"""A pasted defect's own edge. An annotator's outline is often loose, and the good surface inside it must not show."""

import math

import numpy as np
import torch
from kornia.filters import gaussian_blur2d
from scipy import ndimage
from torch import Tensor

from ..placement.raster import gaps_closed
from .blend import fade

_FEATHER = 1.5
_WIDE_FEATHER = 6.0
_LEAST_GRAIN = 1.5 / 255
_STANDS_OUT = 3  # a defect has an edge of its own if its peak is this many times the surfaces' grain
_GAPS = 8  # a gap is closed if the defect is this many times as wide


def _blurred(pixels: Tensor, sigma: float) -> Tensor:
    side = 2 * math.ceil(2.5 * sigma) + 1
    return gaussian_blur2d(pixels.permute(2, 0, 1)[None], (side, side), (sigma, sigma), "replicate")[0].permute(1, 2, 0)


def grain(pixels: Tensor, mask: Tensor) -> float:
    """How much the good surface outside the mask varies from place to place. Edges are too few to count."""
    if mask.all():
        return 0.0
    detail = (_blurred(pixels, 0.8) - _blurred(pixels, 2.0)).abs().amax(2)
    return 3 * float(detail[~mask].median())


def matte(change: Tensor, mask: Tensor, grain: float) -> Tensor:
    """The opacity with which to add an (H, W, 3) change: 1 on the defect, and 0 where it only swaps good surface."""
    grain = max(grain, _LEAST_GRAIN)
    strength = _blurred(change * mask[..., None], 0.8).abs().amax(2)
    inside = strength[mask]
    strong, peak = inside[:: 1 + len(inside) // 100_000].quantile(torch.tensor([0.85, 0.98])).tolist()
    if peak < _STANDS_OUT * grain:
        # The defect is another texture rather than a mark, so the mask is all that is known of its extent.
        return fade(mask, _WIDE_FEATHER)
    # A few glints must not hide the rest of a defect, and a thin one in a wide box must still be found.
    threshold = min(grain, max(strong / 4, peak / 12))
    seeds = strength > 2.5 * threshold
    core = ndimage.binary_propagation(seeds.numpy(), np.ones((3, 3)), (strength > threshold).numpy())
    body = torch.from_numpy(ndimage.binary_fill_holes(gaps_closed(core, _GAPS)))
    soft = torch.maximum(body.float(), _blurred(body[..., None].float(), 0.8)[..., 0])
    return soft * fade(mask, _FEATHER)
