"""Checking a label against what really changed between a good photo and its result."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.masks import box_of
from ..data.photos import rgb
from ..placement.raster import grown, piece_areas

VISIBLE = 8 / 255
"""The least mean change under a label, unless the real defect is itself that faint."""

NO_ROOM = "no room on the part"
NO_CHANGE = "no visible defect"
TOO_SMALL = "too little of the mask changed"
TOO_FAINT = "too faint"
ONLY_REDRAWN = "the surface was only redrawn"
OTHER_PHOTO = "not drawn on any of the good photos"

_NOTICEABLE = (4 / 255, 12 / 255)  # a label's edge lies at a fifth of the peak change, within these bounds
_FILLED = 0.25  # the least share that must have changed, of where the defect was said to be
_SMOOTHING = 1.5
_GAPS = 16  # a gap is closed if the changed area is this many times as wide
_BY_CHANCE = 4  # the most pixels in a piece that come out exactly as they were by chance
_PINHOLE = 0.03  # of that area


class Labelled(NamedTuple):
    """A photo that differs from its original only inside `label`."""

    pixels: Tensor
    label: Tensor


def visibly_changed(change: Tensor, mask: Tensor) -> Tensor:
    """The part of the mask in which (H, W, C) differences are visible. Smoothing first leaves no specks or pinholes."""
    return torch.from_numpy(_regions(change.abs().amax(2), mask)[0])


def _regions(size: Tensor, mask: Tensor) -> tuple[np.ndarray, float]:
    inside = mask.float().numpy()
    strength = ndimage.gaussian_filter(size.numpy() * inside, _SMOOTHING)
    strength = strength * inside / ndimage.gaussian_filter(inside, _SMOOTHING).clip(1e-6)
    limit = min(max(float(strength.max()) / 5, _NOTICEABLE[0]), _NOTICEABLE[1])
    return strength > limit, limit


def refine_mask(good: Tensor, result: Tensor, mask: Tensor, size: Tensor | None = None) -> Labelled:
    """Label the pixels of the mask that visibly changed, and give all others the good photo's values back.

    `size` is how much each pixel changed, if that is not simply the difference.
    """
    label = torch.zeros_like(mask)
    if mask.any():
        box = grown(box_of(mask), 2, mask.shape)
        size = (rgb(result)[box] - rgb(good)[box]).abs().amax(2) if size is None else size[box]
        regions, limit = _regions(size, mask[box])
        changed = regions & (size.numpy() > limit / 2)  # smoothing spread the regions; this takes that back
        # Within a large defect, some of the new surface matches the old by chance.
        area = int(changed.sum())
        reach = 1 + int(math.sqrt(area) / _GAPS)
        spread = ndimage.maximum_filter(np.pad(changed, reach), 2 * reach + 1)
        changed = ndimage.minimum_filter(spread, 2 * reach + 1)[reach:-reach, reach:-reach]
        holes = ndimage.binary_fill_holes(changed) & ~changed
        changed |= holes & (piece_areas(holes) <= _PINHOLE * area)
        changed &= piece_areas(size.numpy() == 0) <= _BY_CHANCE  # but a true ring keeps its hole
        label[box] = torch.from_numpy(changed) & mask[box]
    return Labelled(torch.where(label[..., None], result, good), label)


def rejection_reason(good: Tensor, sample: Labelled, claimed: Tensor, least: float = VISIBLE) -> str | None:
    """Why a tightened sample cannot be trusted to show a defect, if it cannot."""
    if not (area := int(sample.label.count_nonzero())):
        return NO_CHANGE
    if area < _FILLED * int(claimed.count_nonzero()):
        return TOO_SMALL
    box = box_of(sample.label)
    label, before, after = sample.label[box], rgb(good)[box], rgb(sample.pixels)[box]
    if (after - before)[label].abs().amax(1).mean() < least:
        return TOO_FAINT
    # Fresh texture differs in every pixel, yet has the same tones as before, and the same look from further off.
    step = 1 + area // 20_000
    tones = (after[label][::step].sort(0).values - before[label][::step].sort(0).values).abs().amax(1).mean()
    if tones >= least:
        return None
    blurred = torch.from_numpy(ndimage.gaussian_filter((after - before).numpy(), (2, 2, 0), mode="constant"))
    fine = (after - before)[label].abs().amax(1).mean()
    return ONLY_REDRAWN if tones < fine / 4 and blurred[label].abs().amax(1).mean() < fine / 4 else None


def check(good: Tensor, result: Tensor, claimed: Tensor, untouched: Tensor | None = None) -> Labelled | str:
    """For a result from anywhere: the sample, or why it is rejected. `untouched` is the photo after the VAE alone.

    A change that spills over the claimed label joins it. One that is not joined to it is undone.
    """
    size = (rgb(result) - rgb(good)).abs().amax(2)
    if untouched is not None:
        size = torch.minimum(size, (rgb(result) - untouched).abs().amax(2))
    regions = _regions(size, torch.ones_like(claimed))[0]
    if not claimed.all() and regions[~claimed.numpy()].mean() > 0.5:
        return OTHER_PHOTO
    joined = torch.from_numpy(ndimage.binary_propagation(regions & claimed.numpy(), np.ones((3, 3)), regions))
    sample = refine_mask(good, result, joined | claimed, size)
    return rejection_reason(good, sample, sample.label) or sample


def origin(result: Tensor, label: Tensor, good: Sequence[Tensor], turn: int) -> int:
    """Which good photo is most like a result outside its label. Of equals, the one whose `turn` it is."""
    step = max(1, min(label.shape) // 128)
    outside = ~label[::step, ::step]

    def distance(number: int) -> tuple[float, bool]:
        difference = rgb(good[number])[::step, ::step] - rgb(result)[::step, ::step]
        return float(difference[outside].abs().sum()), number != turn % len(good)

    return min(range(len(good)), key=distance)


def tally(rejected: Counter[str]) -> str:
    reasons = ", ".join(f"{reason} ({count})" for reason, count in rejected.most_common())
    return f"Rejected {rejected.total()}: {reasons}." if reasons else "Rejected none."
