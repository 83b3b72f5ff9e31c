"""Reads boxes that were painted into masks."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from torch import Tensor

from ..data.photos import Box
from ..errors import InputError

MAX_BOXES = 500


def boxes_in(masks: Sequence[Tensor]) -> list[list[Box]]:
    """Return, for each mask, the box round each of its separate patches."""
    found = [ndimage.find_objects(ndimage.label(mask.numpy(), np.ones((3, 3)))[0]) for mask in masks]
    if (most := max(map(len, found))) > MAX_BOXES:
        raise InputError(
            f"A mask has {most} patches, and the limit is {MAX_BOXES} boxes. Give one filled box for each defect."
        )
    return found
