"""Parts of one kind often come in several colours. A defect of the part's own material takes the new part's."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..placement.raster import quantiles, values_at

_STRONGEST = 0.8  # a part's colour is the mean of the pixels above this quantile of saturation
_COLOURED = 0.08  # the least chroma of a part that has a colour
_SAME_HUE = 0.8  # the cosine between two hues above which they count as one
_STRONGER = 1.5  # a colour this many times as strong as the part's is the defect's own


def _chroma(pixels: Tensor) -> Tensor:
    return pixels - pixels.mean(-1, keepdim=True)


def part_colour(pixels: Tensor, mask: Tensor) -> Tensor | None:
    """The chroma of the most colourful surface outside the mask, or None if all of that is about grey."""
    if mask.all():
        return None
    chroma = _chroma(values_at(pixels, ~mask, 50_000)).numpy().T
    saturation = np.sqrt(np.square(chroma).sum(0))
    colour = torch.from_numpy(chroma.compress(saturation >= quantiles(saturation, [_STRONGEST]), axis=1).mean(1))
    return colour if colour.norm() >= _COLOURED else None


def recoloured(pixels: Tensor, old: Tensor | None, new: Tensor | None) -> Tensor:
    """Give the pixels that have the old part's hue the new part's. Other hues, such as those of rust, stay."""
    if old is None or new is None or F.cosine_similarity(old, new, dim=0) > _SAME_HUE:
        return pixels
    chroma = _chroma(pixels)
    amount = chroma @ old / old.square().sum()
    has_the_hue = ((F.cosine_similarity(chroma, old, dim=-1) - _SAME_HUE) / 0.1).clamp(0, 1)
    is_the_parts = (_STRONGER + 1 - amount).clamp(0, 1)
    return pixels + (amount * has_the_hue * is_the_parts)[..., None] * (new - old)
