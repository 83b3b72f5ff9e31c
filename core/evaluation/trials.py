"""Trains detectors on one set of images, and scores them on the real photos that were held out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from . import detector, scores
from .examples import Example, ignoring, subset
from .holdout import Holdout
from .networks import UNet
from .scores import Mistake, Scores
from .verdict import Difference, difference

BASELINE = "real photos alone"
_CALIBRATING = 40  # good training photos that set the threshold
_ALARMS = 0.05  # the share of them that may raise an alarm


@dataclass(frozen=True, eq=False)
class Trial:
    """The scores of the detectors that were trained on `size` images, with one for each seed.

    `samples` pairs some of the generated images with their references.
    """

    name: str
    size: int
    by_seed: Sequence[Scores]
    samples: Sequence[tuple[Example, Example]] = ()

    @property
    def ap(self) -> float:
        return fmean(one.ap for one in self.by_seed)

    @property
    def figures(self) -> dict[str, float]:
        return _means([one.figures for one in self.by_seed])

    @cached_property
    def ap_by_type(self) -> dict[str, float]:
        return _means([one.ap_by_type for one in self.by_seed])

    @cached_property
    def typical(self) -> Scores:
        """The detector with the median AP. Counts and pictures of mistakes are its own."""
        return sorted(self.by_seed, key=lambda one: one.ap)[(len(self.by_seed) - 1) // 2]

    @property
    def misses(self) -> list[Mistake]:
        return [mistake for mistake in self.typical.mistakes if mistake.photo.labels]

    @property
    def false_alarms(self) -> list[Mistake]:
        return [mistake for mistake in self.typical.mistakes if not mistake.photo.labels]

    @property
    def missed_by_type(self) -> Counter[str]:
        return Counter(photo.defects[number].kind for photo, missed, _ in self.misses for number in missed)

    def against(self, other: "Trial", rivals: int = 1) -> Difference:
        return difference([one.counts for one in self.by_seed], [one.counts for one in other.by_seed], rivals)

    def against_by_type(self, other: "Trial", rivals: int = 1) -> dict[str, Difference]:
        """Compare each type's AP. Each type is one more chance to be lucky, so it counts as a rival too."""
        kinds = self.by_seed[0].counts_by_type
        sides = self.by_seed, other.by_seed
        counts = {kind: [[one.counts_by_type[kind] for one in side] for side in sides] for kind in kinds}
        return {kind: difference(ours, theirs, rivals * len(kinds)) for kind, (ours, theirs) in counts.items()}


def run(name: str, training: Sequence[Example], holdout: Holdout, trainer: detector.Trainer) -> Trial:
    """Train a detector for each seed, and score it. Where boxes are scored, it is trained to mark boxes too."""
    training = ignoring(training, holdout.ignored)
    if holdout.as_boxes:
        training = [example.boxed() for example in training]
    good = subset([example for example in training if not example.labels], _CALIBRATING)
    by_seed = []
    for network in trainer.detectors(training):
        logits = [detector.predict(network, photo) for photo in holdout.photos]
        by_seed.append(scores.score(holdout.photos, logits, _threshold(network, good), as_boxes=holdout.as_boxes))
    return Trial(name, len(training), by_seed)


def _threshold(network: UNet, good: Sequence[Example]) -> float:
    """Return the logit of one half, raised until few of these good photos have any pixel above it.

    Samples have no say. They resemble the references that the detector learned from, so it finds them too easily.
    """
    peaks = [float(detector.predict(network, photo).max()) for photo in good]
    return max(0.0, float(np.quantile(peaks, 1 - _ALARMS, method="higher"))) if peaks else 0.0


def _means(by_seed: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: round(fmean(figures[name] for figures in by_seed), 2) for name in by_seed[0]}
