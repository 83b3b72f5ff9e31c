"""Finds the defect inside a box, with SAM 2.1 or with a threshold that needs no download."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ..data.cache import recalled, remembered
from ..data.photos import Box, Photo
from ..errors import InputError
from . import sam, threshold
from .crop import Crop

Outliner = Literal["auto", "sam", "threshold"]

_VERSION = 1  # raise it when a change alters SAM's outlines, so that cached ones are not used


def chosen(name: Outliner) -> Literal["sam", "threshold"]:
    """Resolve "auto" to SAM if it is on this machine or can be downloaded, and to the threshold otherwise."""
    if name == "threshold":
        return name
    try:
        sam.folder()
    except InputError:
        if name == "sam":
            raise
        return "threshold"
    return "sam"


def outline(
    photo: Photo, box: Box, how: Outliner, others: Sequence[Box] = (), device: torch.device | None = None
) -> Tensor:
    """Return the defect inside `box`, as a mask of the box's size that is never empty.

    `others` are the photo's other boxes, which are not good surface. SAM runs on `device`, or else on a GPU if there
    is one, and its outlines are cached on disk.
    """
    crop = Crop.around(photo, box, others)
    if chosen(how) == "threshold":
        return crop.restored(threshold.segment(crop))
    return remembered(_entry(crop), lambda: {"mask": crop.restored(sam.segment(crop, device))})["mask"]


def cached(photo: Photo, box: Box, others: Sequence[Box] = ()) -> Tensor | None:
    """Return SAM's outline of this box if it is in the cache. No model is loaded."""
    entry = recalled(_entry(Crop.around(photo, box, others)))
    return entry["mask"] if entry else None


def _entry(crop: Crop) -> str:
    return f"outline-{_VERSION}-{crop.digest()}"
