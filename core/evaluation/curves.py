"""Precision, recall and the like, from each photo's histograms of scores.

A verdict needs the AP of hundreds of resamplings of the photos. With histograms each is one weighted sum, where
sorting millions of pixels would take a second.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BINS = 1024

Array = NDArray[np.floating]


@dataclass(frozen=True)
class Bins:
    """Evenly spaced ranges of scores, numbered from the highest down."""

    highest: float
    lowest: float

    @classmethod
    def covering(cls, scores: Sequence[Array]) -> "Bins":
        return cls(max(float(some.max()) for some in scores), min(float(some.min()) for some in scores))

    def count(self, scores: Array, weights: Array | None = None) -> Array:
        """Return the scores' histogram."""
        numbers = (self.highest - scores) * ((BINS - 1) / max(self.highest - self.lowest, 1e-9))
        return np.bincount(numbers.round().astype(int).ravel(), weights, BINS).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Counts:
    """A row for each photo: the histograms of its `right` and `wrong` predictions, and how many there are to find."""

    right: Array
    wrong: Array
    wanted: Array

    @classmethod
    def of(cls, rows: Sequence[tuple[Array, Array, float]]) -> "Counts":
        return cls(*(np.array(column, dtype=np.float64) for column in zip(*rows, strict=True)))

    def average_precision(self) -> float:
        """Return the AP in percent, with the photos pooled."""
        return float(self.resampled_average_precision(np.ones((1, len(self.wanted))))[0])

    def resampled_average_precision(self, weights: Array) -> Array:
        """Return an AP for each row of `weights`, which says how often each photo counts."""
        right, wrong = weights @ self.right, weights @ self.wrong
        precision = right.cumsum(1) / (right + wrong).cumsum(1).clip(min=1)
        return 100 * (precision * right).sum(1) / (weights @ self.wanted)

    def best_f1(self) -> float:
        """Return the highest F1 of any threshold, in percent."""
        right, wrong = self.right.sum(0).cumsum(), self.wrong.sum(0).cumsum()
        return 100 * float((2 * right / (right + wrong + self.wanted.sum())).max())

    def area_under_roc(self, limit: float = 1.0) -> float:
        """Return the mean recall in percent, over the false-positive rates up to `limit`."""
        recall = np.r_[0, self.right.sum(0).cumsum()] / self.wanted.sum()
        rate = np.r_[0, self.wrong.sum(0).cumsum()] / max(self.wrong.sum(), 1)
        widths = np.diff(rate.clip(max=limit))
        within = widths / np.diff(rate).clip(min=1e-300)  # the share of each step that lies below the limit
        return 100 * float((widths * (recall[:-1] + np.diff(recall) * within / 2)).sum()) / limit
