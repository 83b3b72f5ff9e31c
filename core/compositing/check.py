"""Refines a label to what really changed between a good photo and its result, and rejects samples with no defect."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..data.instances import GAP
from ..data.masks import box_of
from ..data.photos import planar, rgb
from ..placement.raster import blurred, dilated, gaps_closed, grown, holes_filled, joined_to, piece_areas, values_at

VISIBLE = 8 / 255
"""A sample needs at least this mean change under its label, unless the real defect is itself that faint."""

FILLED = 0.25
"""The least share of the claimed mask that must have changed, unless the real defect's own mask is loose."""

# The reasons for rejection, in the words that the user reads.
NO_ROOM = "no place on the photo"
NO_CHANGE = "no visible defect"
TOO_SMALL = "too little of the mask changed"
TOO_FAINT = "too faint"
NOT_THE_DEFECT = "not like the real defect"
ONLY_REDRAWN = "the surface was only redrawn"
OTHER_PHOTO = "not drawn on any of the good photos"

# A label's edge lies at a fifth of the peak change, within these bounds.
_MIN_THRESHOLD = 4 / 255
_MAX_THRESHOLD = 12 / 255

_SMOOTHING = 1.5  # the standard deviation, in pixels, of the blur that comes before the threshold
_GAPS = 16  # a gap is closed if the changed area is this many times as wide
_BY_CHANCE = 4  # the most pixels in a piece that come out exactly as they were by chance
_PINHOLE = 0.03  # a hole of up to this share of the changed area is filled
_CRUMB_AREA = 16  # pixels: a separate piece this small is a crumb, if it is under half of the largest
_CRUMB_SHARE = 0.02  # a separate piece under this share of the largest is a crumb at any size


class Labelled(NamedTuple):
    """A photo that differs from its original only inside `label`."""

    pixels: Tensor
    label: Tensor


def visibly_changed(change: Tensor, mask: Tensor) -> Tensor:
    """Return the part of the mask in which the (H, W, C) differences are large enough to see."""
    regions, _ = _visible_regions(change.abs().amax(2), mask)
    return torch.from_numpy(regions)


def _visible_regions(magnitude: Tensor, mask: Tensor) -> tuple[np.ndarray, float]:
    """Return where in the mask the magnitude of a change is above a threshold, and that threshold.

    The magnitude is first smoothed within the mask, so that the regions have no specks or pinholes.
    """
    inside = mask.float()
    total, coverage = blurred(torch.stack([magnitude * inside, inside]), _SMOOTHING)
    smoothed = (total * inside / coverage.clamp(min=1e-6)).numpy()
    threshold = min(max(float(smoothed.max()) / 5, _MIN_THRESHOLD), _MAX_THRESHOLD)
    return smoothed > threshold, threshold


def refine_mask(good: Tensor, result: Tensor, mask: Tensor, size: Tensor | None = None) -> Labelled:
    """Label the pixels of the mask that visibly changed, and give all others the good photo's values back.

    `size` is how much each pixel changed, if that is not simply the difference between the two photos.
    """
    label = torch.zeros_like(mask)
    if mask.any():
        box = grown(box_of(mask), 2, mask.shape)
        magnitude = planar(rgb(result)[box] - rgb(good)[box]).abs_().amax(2) if size is None else size[box]
        regions, threshold = _visible_regions(magnitude, mask[box])
        changed = regions & (magnitude.numpy() > threshold / 2)  # smoothing spread the regions; this takes that back
        # Within a large defect, some of the new surface matches the old by chance, but a true ring keeps its hole.
        changed = _without_gaps(changed)
        untouched = magnitude.numpy() == 0
        if (changed & untouched).any():
            changed &= piece_areas(untouched) <= _BY_CHANCE
        label[box] = torch.from_numpy(_without_crumbs(changed & mask[box].numpy()))
    return Labelled(torch.where(label[..., None], result, good), label)


def _without_gaps(changed: np.ndarray) -> np.ndarray:
    """Return the mask with those gaps closed and holes filled that are small for its area."""
    area = np.count_nonzero(changed)
    closed = gaps_closed(changed, _GAPS)
    filled = holes_filled(closed)
    holes = filled & ~closed
    if np.count_nonzero(holes) <= _PINHOLE * area:
        return filled
    return closed | (holes & (piece_areas(holes) <= _PINHOLE * area))


def _without_crumbs(label: np.ndarray) -> np.ndarray:
    """Return the label without the tiny pieces that lie so far from the rest that they would be instances.

    Pieces are grouped as the exports group them, so the dots and dashes of a thin crack count together.
    """
    groups, count = ndimage.label(dilated(label, GAP + 1), np.ones((3, 3)))
    if count < 2:
        return label
    areas = np.bincount(groups[label], minlength=count + 1)
    largest = areas.max()
    least_area = max(min(_CRUMB_AREA, largest / 2), _CRUMB_SHARE * largest)
    return label & (areas >= least_area)[groups]


def rejection_reason(
    good: Tensor, sample: Labelled, claimed: Tensor, least: float = VISIBLE, filled: float = FILLED
) -> str | None:
    """Return why a sample with a refined mask shows no visible change, or None if it shows one.

    `claimed` is where the defect was said to be, of which the label must cover the share `filled`.
    `least` is the least mean change that counts as visible.
    """
    area = int(sample.label.count_nonzero())
    if not area:
        return NO_CHANGE
    if area < filled * int(claimed.count_nonzero()):
        return TOO_SMALL
    difference = values_at(rgb(sample.pixels) - rgb(good), sample.label)
    return TOO_FAINT if _mean_magnitude(difference) < least else None


def is_only_redrawn(good: Tensor, sample: Labelled) -> bool:
    """Return whether a change is only fresh texture, for when there is no real defect to compare it with.

    Fresh texture differs in every pixel, yet has the same tones as before, and the same look from further off.
    """
    box = box_of(sample.label)
    label = sample.label[box]
    before = rgb(good)[box]
    after = rgb(sample.pixels)[box]
    difference = after - before
    step = 1 + int(label.count_nonzero()) // 20_000
    tones_before = before[label][::step].sort(0).values
    tones_after = after[label][::step].sort(0).values
    tone_change = _mean_magnitude(tones_after - tones_before)
    if tone_change >= VISIBLE:
        return False
    from_afar = blurred(F.pad(difference.permute(2, 0, 1), (1, 1, 1, 1)), 2.0)[:, 1:-1, 1:-1]
    blurred_change = _mean_magnitude(from_afar.permute(1, 2, 0)[label])
    return bool(max(tone_change, blurred_change) < _mean_magnitude(difference[label]) / 4)


def _mean_magnitude(differences: Tensor) -> Tensor:
    """Return the mean of (pixels, channels) differences, taking each pixel's largest channel."""
    return differences.abs().amax(1).mean()


def check(
    good: Tensor, result: Tensor, claimed: Tensor, untouched: Tensor | None = None, least: float = VISIBLE
) -> Labelled | str:
    """Refine the label of a result from any source. Return the sample, or why it shows no visible change.

    A change that spills over the claimed label joins it, and one that is not connected to it is undone. `untouched` is
    the photo after the VAE alone: if it is given, the VAE's own error does not count as a change.
    """
    magnitude = (rgb(result) - rgb(good)).abs().amax(2)
    if untouched is not None:
        magnitude = torch.minimum(magnitude, (rgb(result) - untouched).abs().amax(2))
    regions, _ = _visible_regions(magnitude, torch.ones_like(claimed))
    if not claimed.all() and regions[~claimed.numpy()].mean() > 0.5:
        return OTHER_PHOTO
    connected = joined_to(claimed.numpy(), regions, diagonally=True)
    sample = refine_mask(good, result, torch.from_numpy(connected) | claimed, magnitude)
    return rejection_reason(good, sample, sample.label, least) or sample


def tally(rejected: Counter[str]) -> str:
    """Return a sentence for the user that counts the rejections by reason, the commonest first."""
    reasons = ", ".join(f"{reason} ({count})" for reason, count in rejected.most_common())
    return f"Rejected {rejected.total()}: {reasons}." if reasons else "Rejected none."
