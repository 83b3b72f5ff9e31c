"""Scores one detector's predictions on real photos, against their masks or against their boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from . import boxes
from .curves import Array, Bins, Counts
from .examples import Example

_PRO_LIMIT = 0.3  # the false-positive rate up to which PRO is integrated
_PEAK = 16  # pixels whose mean is an image's score
_FOUND = 0.1  # the least share of a real defect's pixels that must be marked


class Mistake(NamedTuple):
    """A photo on which some defects were `missed`, or a good one that raised an alarm, with what was `marked`."""

    photo: Example
    missed: Sequence[int]
    marked: Tensor


@dataclass(frozen=True, eq=False)
class Scores:
    """How one detector did. `counts` give its AP, of pixels or of boxes, and `figures` are in percent."""

    counts: Counts
    figures: dict[str, float]
    counts_by_type: dict[str, Counts]
    threshold: float
    mistakes: Sequence[Mistake]

    @property
    def ap(self) -> float:
        return self.counts.average_precision()

    @property
    def ap_by_type(self) -> dict[str, float]:
        return {kind: counts.average_precision() for kind, counts in self.counts_by_type.items()}


class _Judged(NamedTuple):
    """One photo's histograms of right and wrong predictions, and what was found on it at the threshold.

    `right` has the histogram and the number to find for each type, and under None for all types together.
    """

    right: dict[str | None, tuple[Array, float]]
    wrong: Array
    found: Sequence[bool]
    marked: Tensor


def score(photos: Sequence[Example], logits: Sequence[Tensor], threshold: float, *, as_boxes: bool = False) -> Scores:
    """Score the logits of each photo. A defect counts for every figure of its type, whatever else its photo shows."""
    maps = [image_logits.numpy() for image_logits in logits]
    bins = Bins.covering(maps)
    judge = _judge_boxes if as_boxes else _judge_pixels
    judged = {photo: judge(photo, values, bins, threshold) for photo, values in zip(photos, maps, strict=True)}
    counts = _counts(judged, None)
    if as_boxes:
        figures = {"box_ap": counts.average_precision()}
    else:
        figures = _ranking("pixel", counts) | {"pixel_pro": _per_region_overlap(photos, maps, bins, counts)}
    if not all(photo.labels for photo in photos):
        figures |= _ranking("image", _image_counts(photos, logits))
    kinds = sorted({kind for photo in photos for kind in photo.labels})
    mistakes = [
        Mistake(photo, [number for number, found in enumerate(one.found) if not found], one.marked)
        for photo, one in judged.items()
        if (not all(one.found) if photo.labels else one.marked.any())
    ]
    by_type = {kind: _counts(judged, kind) for kind in kinds}
    return Scores(counts, figures, by_type, threshold, mistakes)


def chance(photos: Sequence[Example], *, as_boxes: bool = False) -> dict[str, float]:
    """Return the figures of a detector that gives every pixel the same logit, and so knows nothing."""
    logits = [torch.full(photo.label.shape, -100.0) for photo in photos]
    return score(photos, logits, 0.0, as_boxes=as_boxes).figures


def _judge_pixels(photo: Example, logits: Array, bins: Bins, threshold: float) -> _Judged:
    marked = torch.from_numpy(logits > threshold)
    labels: dict[str | None, Tensor] = {None: photo.label}
    labels.update(photo.labels.items())
    right = {kind: (bins.count(logits[label.numpy()]), float(label.sum())) for kind, label in labels.items()}
    found = [bool(marked[box][mask].float().mean() >= _FOUND) for _, box, mask in photo.defects]
    return _Judged(right, bins.count(logits[~photo.label.numpy()]), found, marked)


def _judge_boxes(photo: Example, logits: Array, bins: Bins, threshold: float) -> _Judged:
    detections = boxes.detections(logits, [defect.box for defect in photo.defects])
    best = {match: logit for _, logit, match in detections if match is not None}
    right: dict[str | None, tuple[Array, float]] = {}
    for kind in (None, *photo.labels):
        numbers = [number for number, defect in enumerate(photo.defects) if kind in (None, defect.kind)]
        right[kind] = bins.count(np.array([best[number] for number in numbers if number in best])), len(numbers)
    marked = torch.zeros_like(photo.label)
    for box in (box for box, logit, _ in detections if logit > threshold):
        marked[box] = True
    wrong = bins.count(np.array([logit for _, logit, match in detections if match is None]))
    found = [best.get(number, -np.inf) > threshold for number in range(len(photo.defects))]
    return _Judged(right, wrong, found, marked)


def _counts(judged: dict[Example, _Judged], kind: str | None) -> Counts:
    """Return the counts of all photos or, for one type, of its own photos and the good ones."""
    rows = []
    for photo, one in judged.items():
        if kind in one.right or not photo.labels:
            right, wanted = one.right.get(kind, one.right[None])
            rows.append((right, one.wrong, wanted))
    return Counts.of(rows)


def _image_counts(photos: Sequence[Example], logits: Sequence[Tensor]) -> Counts:
    peaks = np.array([float(values.flatten().topk(min(_PEAK, values.numel())).values.mean()) for values in logits])
    _, ranks = np.unique(peaks, return_inverse=True)  # which keep close scores in bins of their own
    flawed = np.array([bool(photo.labels) for photo in photos])
    bins = Bins(int(ranks.max()), 0)
    return Counts.of([(bins.count(ranks[flawed] * 1.0), bins.count(ranks[~flawed] * 1.0), int(flawed.sum()))])


def _ranking(prefix: str, counts: Counts) -> dict[str, float]:
    """Return the scores that depend only on the order of the predictions."""
    figures = {"ap": counts.average_precision(), "auroc": counts.area_under_roc(), "f1_max": counts.best_f1()}
    return {f"{prefix}_{name}": value for name, value in figures.items()}


def _per_region_overlap(photos: Sequence[Example], logits: Sequence[Array], bins: Bins, pixels: Counts) -> float:
    """Return PRO: the area under the curve of the mean share found of each connected defect.

    The curve is against the false-positive rate. A small defect therefore counts as much as a large one.
    """
    rows = []
    for photo, values, wrong in zip(photos, logits, pixels.wrong, strict=True):
        components, count = ndimage.label(photo.label.numpy(), np.ones((3, 3)))
        regions = components[components > 0]
        rows.append((bins.count(values[components > 0], 1 / np.bincount(regions)[regions]), wrong, count))
    return Counts.of(rows).area_under_roc(_PRO_LIMIT)
