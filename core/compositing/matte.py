"""A pasted defect's own edge. An annotator's outline is often loose, and the good surface inside it must not show."""

import numpy as np
import torch
from torch import Tensor

from ..placement.raster import blurred, gaps_closed, holes_filled, joined_to, quantiles
from .blend import fade

_FEATHER = 1.5
_WIDE_FEATHER = 6.0
_LEAST_GRAIN = 1.5 / 255
_GRAIN_PIXELS = 60_000
_GRAIN_MARGIN = 16
_STANDS_OUT = 3  # a defect has an edge of its own if its peak is this many times the surfaces' grain
_GAPS = 8  # a gap is closed if the defect is this many times as wide


def grain(pixels: Tensor, mask: Tensor) -> float:
    """How much the good surface outside the mask varies from place to place. Edges are too few to count."""
    # The rows of a large picture that lie by its top and bottom edges are enough, and are the furthest from the mask.
    rows = _GRAIN_PIXELS // mask.shape[1] // 2 + _GRAIN_MARGIN
    parts = [slice(None)] if 2 * rows > len(mask) else [slice(rows), slice(-rows, None)]
    details = []
    for part in parts:
        channels = pixels[part].permute(2, 0, 1)
        details.append((blurred(channels, 0.8) - blurred(channels, 2.0)).abs_().amax(0).numpy()[~mask[part].numpy()])
    detail = np.concatenate(details)
    return 3 * float(quantiles(detail, [0.5])[0]) if len(detail) else 0.0


def matte(change: Tensor, mask: Tensor, grain: float) -> Tensor:
    """The opacity with which to add an (H, W, 3) change: 1 on the defect, and 0 where it only swaps good surface."""
    grain = max(grain, _LEAST_GRAIN)
    strength = blurred(change.permute(2, 0, 1) * mask.float(), 0.8).abs_().amax(0).numpy()
    inside = strength[mask.numpy()]
    strong, peak = quantiles(inside[:: 1 + len(inside) // 100_000], [0.85, 0.98]).tolist()
    if peak < _STANDS_OUT * grain:
        # The defect is another texture rather than a mark, so the mask is all that is known of its extent.
        return fade(mask, _WIDE_FEATHER)
    # A few glints must not hide the rest of a defect, and a thin one in a wide box must still be found.
    threshold = min(grain, max(strong / 4, peak / 12))
    seeds = strength > 2.5 * threshold
    core = joined_to(seeds, strength > threshold, diagonally=True)
    body = torch.from_numpy(holes_filled(gaps_closed(core, _GAPS))).float()
    soft = torch.maximum(body, blurred(body, 0.8))
    return soft * fade(mask, _FEATHER)
