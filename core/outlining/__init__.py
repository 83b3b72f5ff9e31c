"""Finds the defect inside a box, with SAM 2.1 or with a threshold that needs no download."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.cache import recalled, remembered
from ..data.photos import Box, Photo
from ..errors import InputError
from . import lines, sam, threshold
from .crop import Crop, Mask, Values, resized_mask

Outliner = Literal["auto", "sam", "threshold"]

ALGORITHM = 4
"""Raise this with any change that alters an outline, so that cached ones are not used."""

_THRESHOLD_WEIGHT = 0.5  # of its log-odds, which are added to SAM's
_SAM_BIAS = 0.8  # people label a little more than SAM does
_THINNEST = 3  # a box with a shorter side has no room for anything but the defect
_CRUMB = 0.05  # of the largest piece, or for a hole, of the whole outline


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
    if min(crop.full_size) < _THINNEST:
        return torch.ones(crop.full_size, dtype=torch.bool)
    if (chosen(how) if how == "auto" else how) == "threshold":
        return _by_threshold(crop).clone()

    def with_sam() -> dict[str, Tensor]:
        log_odds = sam.log_odds(crop, device) + _SAM_BIAS + _THRESHOLD_WEIGHT * threshold.log_odds(crop)
        return {"mask": _cut(crop, log_odds)}

    return remembered(_entry(crop), with_sam)["mask"]


def cached(photo: Photo, box: Box, others: Sequence[Box] = ()) -> Tensor | None:
    """Return SAM's outline of this box if it is in the cache. No model is loaded."""
    entry = recalled(_entry(Crop.around(photo, box, others)))
    return entry["mask"] if entry else None


@lru_cache(1)
def _by_threshold(crop: Crop) -> Tensor:
    """The last outline is kept, since a box is outlined to judge it and then again to use it."""
    return _cut(crop, threshold.log_odds(crop))


def _entry(crop: Crop) -> str:
    return f"outline-{ALGORITHM}-{crop.digest()}"


def _cut(crop: Crop, log_odds: Values) -> Tensor:
    """Turn log-odds into an outline. If no pixel is likely to be defect, the likeliest tenth is taken."""
    region = log_odds >= (0 if log_odds.max() > 0 else np.percentile(log_odds, 90))
    mask = resized_mask(lines.narrowed(crop, region), crop.full_size)
    return torch.from_numpy(_tidied(mask))


def _tidied(mask: Mask) -> Mask:
    """Drop crumbs and fill pinholes. A large hole stays, since a crack may run round good surface."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(pieces.ravel())
    mask = mask & (areas >= _CRUMB * areas[1:].max())[pieces]
    gaps, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    is_pinhole = np.bincount(gaps.ravel()) < _CRUMB * mask.sum()
    is_pinhole[gaps[0, 0]] = False  # the surface round the outline
    return mask | is_pinhole[gaps[1:-1, 1:-1]]
