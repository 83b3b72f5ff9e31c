"""Reads boxes from a detector's logits, and matches them with the real ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special
from skimage.segmentation import flood

from ..data.labels import supervision
from ..data.photos import Box
from .curves import Array

IOU = 0.3
"""The least overlap of a match. It is below the usual 0.5, since people seldom agree on where a defect ends."""

_MOST_PEAKS = 300
_LEAST_PROBABILITY = 0.02
_PEAK_WINDOW = 7


class Detection(NamedTuple):
    """A predicted box, its logit, and the number of the real defect that it matches, if any."""

    box: Box
    logit: float
    match: int | None


def detections(logits: Array, real: Sequence[Box]) -> list[Detection]:
    """Return the predicted boxes, surest first. As in COCO, each takes the best real box that is still free."""
    predicted = _predicted(logits)
    overlaps = supervision().box_iou_batch(_corners([box for box, _ in predicted]), _corners(real))
    found = []
    for (box, logit), row in zip(predicted, overlaps, strict=True):
        match = int(row.argmax()) if len(real) and row.max() >= IOU else None
        if match is not None:
            overlaps[:, match] = 0
        found.append(Detection(box, logit, match))
    return found


def _predicted(logits: Array) -> list[tuple[Box, float]]:
    """Return a box for each peak, round the pixels near it that are at least half as likely to be a defect.

    So a timid detector's boxes are as tight as a bold one's. A peak on the slope of a higher one gets none.
    """
    probabilities = special.expit(logits)
    is_peak = (logits == ndimage.maximum_filter(logits, _PEAK_WINDOW)) & (probabilities >= _LEAST_PROBABILITY)
    peaks = np.argwhere(is_peak)[np.argsort(-logits[is_peak], kind="stable")]
    taken = np.zeros(logits.shape, bool)
    found = []
    for peak in map(tuple, peaks[:_MOST_PEAKS]):
        if taken[peak]:
            continue
        region = flood(probabilities >= probabilities[peak] / 2, peak)
        if not (region & taken).any():
            (box,) = ndimage.find_objects(region.view(np.uint8))
            found.append((box, float(logits[peak])))
        taken |= region
    return found


def _corners(boxes: Sequence[Box]) -> Array:
    corners = [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in boxes]
    return np.array(corners, float).reshape(-1, 4)
