"""Separating the defects that one mask marks, so that each is a reference of its own."""

import math

import numpy as np
import torch
from scipy import ndimage
from skimage import measure
from torch import Tensor

from ..data.instances import GAP
from ..data.photos import Box
from .raster import grown

_ELONGATED = 3  # a piece this many times as long as it is wide may be part of a broken line
_LINE_REACH = 0.3  # such a piece reaches out by this share of its length
_CRUMB = 6  # a defect of fewer pixels is a slip of the brush, if the largest is far larger
_FAR_LARGER = 20

Piece = tuple[Box, Tensor]
"""One defect's tight box on its photo, and its mask on that box."""


def pieces(mask: Tensor) -> list[Piece]:
    """The separate defects in a mask, largest first. Pieces of one crack stay together."""
    array = mask.numpy()
    reached = np.zeros_like(array)
    labels, _ = ndimage.label(array, np.ones((3, 3)))
    for region in measure.regionprops(labels):
        top, left, bottom, right = region.bbox
        length = math.hypot(bottom - top, right - left)
        is_line = length > _ELONGATED * region.area / length * 2
        reach = max(GAP / 2 + 0.5, _LINE_REACH * length if is_line else 0)
        box = grown(region.slice, reach, array.shape)
        reached[box] |= ndimage.distance_transform_edt(labels[box] != region.label) <= reach
    groups, _ = ndimage.label(reached, np.ones((3, 3)))
    found = sorted(measure.regionprops(groups * array), key=lambda region: -region.area)
    least = min(_CRUMB, found[0].area / _FAR_LARGER)
    return [(region.slice, torch.from_numpy(region.image)) for region in found if region.area >= least]
