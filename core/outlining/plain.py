"""Measures whether an outline holds anything, since a box may have been drawn round plain surface by mistake."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from ..data.photos import Box, Photo
from .crop import Crop, Values, resized_mask

PLAIN = 0.4
"""An outline that is less distinct than this may be mostly plain surface."""


def distinctness(photo: Photo, box: Box, mask: Tensor) -> float:
    """Return from 0, if `mask`, the outline in `box`, has the tones and texture of the band round it, to 1.

    This is the largest Kolmogorov-Smirnov distance among red, green, blue and fine detail.
    """
    crop = Crop.around(photo, box, ())
    marked = np.zeros_like(crop.surface)
    marked[crop.box] = resized_mask(mask.numpy(), crop.box_size)
    reach = max(4, min(crop.box_size) // 4)
    band = ndimage.maximum_filter(marked, 2 * reach + 1) & ~marked
    if not band.any():  # the outline is the whole photo
        return 0.0
    grey = crop.pixels.mean(2)
    detail = ndimage.gaussian_filter(np.abs(grey - ndimage.gaussian_filter(grey, 2)), 1)
    colours = np.moveaxis(ndimage.gaussian_filter(crop.pixels, (0.7, 0.7, 0)), 2, 0)
    return max(_distance(feature[marked], feature[band]) for feature in (*colours, detail))


def _distance(one: Values, other: Values) -> float:
    """Return the largest gap between two samples' cumulative distributions."""
    levels = np.concatenate([one, other])
    first, second = (np.searchsorted(np.sort(sample), levels, "right") / len(sample) for sample in (one, other))
    return float(np.abs(first - second).max())
