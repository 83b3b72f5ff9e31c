"""Decides whether one set of training images is better than another, given how much is left to chance.

Two things are: which detector a seed happens to give, and which real photos happen to be scored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from .curves import Array, Counts

BETTER, WORSE, TOO_CLOSE = "better", "worse", "too close to tell"

FEWEST_PHOTOS = 5
"""With fewer photos of real defects than this, their spread is itself a guess, and no verdict is given."""

CONFIDENCE = 0.95
_RESAMPLINGS = 500
_LEAST_MARGIN = 1.0  # points of AP that nobody would act on, however sure they are


@dataclass(frozen=True)
class Difference:
    """A `gain` in AP, give or take a `margin`. That is infinite if there is too little to go on."""

    gain: float
    margin: float

    @property
    def verdict(self) -> str:
        if abs(self.gain) <= self.margin:
            return TOO_CLOSE
        return BETTER if self.gain > 0 else WORSE

    def __str__(self) -> str:
        return f"{self.gain:+.1f}" + (f", give or take {self.margin:.1f}" if math.isfinite(self.margin) else "")


def difference(ours: Sequence[Counts], theirs: Sequence[Counts], rivals: int = 1) -> Difference:
    """Compare two sets of detectors, with one `Counts` for each seed, which were scored on the same photos.

    The margin is that of Welch's t interval, over the variance between seeds and the variance between resamplings of
    the photos. Among several `rivals` one is likelier to be lucky, so Bonferroni's correction widens it.
    """
    by_seed = [np.array([counts.average_precision() for counts in side]) for side in (ours, theirs)]
    gain = float(by_seed[0].mean() - by_seed[1].mean())
    flawed = ours[0].wanted > 0
    photos = int(flawed.sum())
    if photos < FEWEST_PHOTOS or min(len(ours), len(theirs)) < 2:
        return Difference(gain, math.inf)

    weights = _resamplings(flawed)
    means = [np.mean([one.resampled_average_precision(weights) for one in side], 0) for side in (ours, theirs)]
    sources = [(values.var(ddof=1) / len(values), len(values) - 1) for values in by_seed]
    sources.append(((means[0] - means[1]).var() * photos / (photos - 1), photos - 1))
    variances, freedoms = np.array(sources).T
    variances += 1e-9
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    margin = special.stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / rivals) * math.sqrt(variances.sum())
    return Difference(gain, max(float(margin), _LEAST_MARGIN))


def _resamplings(flawed: np.ndarray) -> Array:
    """Return how often each photo is drawn in each bootstrap sample. Good photos and others keep their totals."""
    rng = np.random.default_rng(0)
    weights = np.zeros((_RESAMPLINGS, len(flawed)))
    for group in (flawed, ~flawed):
        if count := int(group.sum()):
            weights[:, group] = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLINGS)
    return weights
