"""What an evaluation or a comparison found, as figures and in plain words."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from . import scores
from .detector import Trainer
from .holdout import Holdout
from .trials import Trial
from .verdict import BETTER, FEWEST_PHOTOS, TOO_CLOSE, WORSE, Difference


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


@dataclass(frozen=True, eq=False)
class Findings:
    """Some `trials` beside their `baseline`, which was trained on `real_photos` photos of defects and no sample.

    `looks` are the perceptual figures, if any were measured, and `advice` says what to do next.
    """

    trials: Sequence[Trial]
    baseline: Trial
    real_photos: int
    holdout: Holdout
    trainer: Trainer
    notes: Sequence[str] = ()
    looks: Mapping[str, Any] = field(default_factory=dict)
    advice: str = ""

    @cached_property
    def differences(self) -> dict[Trial, Difference]:
        """Each trial's gain over the baseline."""
        return {trial: trial.against(self.baseline, len(self.trials)) for trial in self.trials}

    @cached_property
    def differences_by_type(self) -> dict[Trial, dict[str, Difference]]:
        """Each trial's gain on each type. Large defects outweigh small ones in the AP of all types together."""
        return {trial: trial.against_by_type(self.baseline, len(self.trials)) for trial in self.trials}

    @cached_property
    def ranking(self) -> list[Trial]:
        """The trials and the baseline, best first."""
        return sorted([self.baseline, *self.trials], key=lambda trial: -trial.ap)

    @cached_property
    def leader(self) -> Trial:
        """The trial that the verdict is about: the highest of those with the best verdict."""
        order = [WORSE, TOO_CLOSE, BETTER]
        return max(self.trials, key=lambda trial: (order.index(self.differences[trial].verdict), trial.ap))

    @cached_property
    def defects(self) -> Counter[str]:
        """The number of separate defects of each type that were scored."""
        return Counter(defect.kind for photo in self.holdout.flawed for defect in photo.defects)

    @cached_property
    def chance(self) -> dict[str, float]:
        figures = scores.chance(self.holdout.photos, as_boxes=self.holdout.as_boxes)
        return {name: round(value, 2) for name, value in figures.items()}

    @property
    def verdict(self) -> str:
        return self.differences[self.leader].verdict

    @property
    def measure(self) -> str:
        return "box AP" if self.holdout.as_boxes else "pixel AP"

    @property
    def all_notes(self) -> list[str]:
        return [*self.trainer.notes, *self.notes, *self.holdout.notes]

    def found(self, trial: Trial) -> int:
        return (self.defects - trial.missed_by_type).total()

    def alarms_per_hundred(self, trial: Trial) -> float | None:
        return round(100 * len(trial.false_alarms) / len(self.holdout.good), 1) if self.holdout.good else None

    def headline(self) -> str:
        """Return the verdict as a sentence."""
        leader, photos = self.leader, len(self.holdout.flawed)
        scores = (
            f"{self.measure} is {leader.ap:.1f} with {leader.name}, and {self.baseline.ap:.1f} with your real photos "
            f"alone ({self.differences[leader]})."
        )
        if photos < FEWEST_PHOTOS:
            return (
                f"Too close to tell: there are too few real defects. {counted(photos, 'photo')} of them could be "
                f"scored, and a verdict needs {FEWEST_PHOTOS}. For what it is worth, {scores}"
            )
        if len(leader.by_seed) < 2:
            return f"Too close to tell: a verdict needs two seeds or more. With one, {scores}"
        return f"{self.verdict.capitalize()}: {scores}"

    def runner_up(self) -> str:
        """Return a sentence on whether the best of several trials is really ahead of the next."""
        others = [trial for trial in self.ranking if trial not in (self.leader, self.baseline)]
        if not others:
            return ""
        lead = self.leader.against(others[0])
        return f"Against {others[0].name}, {self.leader.name} is {lead.verdict} ({lead})."

    def exceptions(self) -> str:
        """Return a sentence for each type whose own verdict is clear, and is not the overall one."""
        return " ".join(
            f"On {kind} alone, {self.leader.name} is {change.verdict} ({change})."
            for kind, change in self.differences_by_type[self.leader].items()
            if change.verdict not in (self.verdict, TOO_CLOSE)
        )

    def detection(self, trial: Trial) -> str:
        """Return a sentence on what a trial's typical detector found, and its false alarms."""
        found = f"It found {self.found(trial)} of {counted(self.defects.total(), 'defect')}"
        if not self.holdout.good:
            return f"{found}."
        alarms = f"{len(trial.false_alarms)} of {len(self.holdout.good)}"
        return (
            f"{found}, with {self.alarms_per_hundred(trial):.0f} false alarms for each hundred good parts ({alarms})."
        )

    def method(self) -> list[str]:
        """Return the sentences that say what was trained and what was scored."""
        good = len(self.holdout.good)
        return [
            f"Scored: {counted(len(self.holdout.flawed), 'photo')} of real defects and {counted(good, 'good photo')}, "
            "which no detector had seen." + ("" if good else " With no good photo, false alarms are not measured."),
            f"Detector: {self.trainer.network.description}, for {counted(self.trainer.steps, 'step')} with each of "
            f"{counted(len(self.trainer.seeds), 'seed')}. The baseline had {counted(self.real_photos, 'photo')} of "
            "real defects.",
        ]

    def figures(self) -> dict[str, Any]:
        """Return the leader's figures, with the baseline's under `real_only`."""
        return {
            **self.figures_of(self.leader),
            **self.looks,
            "real_only": self.figures_of(self.baseline),
            "chance": self.chance,
            "real_defects": len(self.holdout.flawed),
            "real_good": len(self.holdout.good),
            "defects": self.defects.total(),
            "defects_by_type": dict(sorted(self.defects.items())),
            "detector": self.trainer.network.name,
            "notes": self.all_notes,
        }

    def figures_of(self, trial: Trial) -> dict[str, Any]:
        key = "box_ap" if self.holdout.as_boxes else "pixel_ap"
        verdict: dict[str, Any] = {}
        if change := self.differences.get(trial):
            margin = round(change.margin, 2) if math.isfinite(change.margin) else None
            verdict = {"verdict": change.verdict, "gain": round(change.gain, 2), "margin": margin}
            verdict["verdict_by_type"] = {kind: one.verdict for kind, one in self.differences_by_type[trial].items()}
        return {
            **verdict,
            **trial.figures,
            f"{key}_by_seed": [round(one.ap, 2) for one in trial.by_seed],
            f"{key}_by_type": trial.ap_by_type,
            "found": self.found(trial),
            "found_by_type": {kind: count - trial.missed_by_type[kind] for kind, count in sorted(self.defects.items())},
            "missed": [mistake.photo.name for mistake in trial.misses],
            "false_alarms": [mistake.photo.name for mistake in trial.false_alarms],
            "false_alarms_per_hundred": self.alarms_per_hundred(trial),
            "threshold": round(trial.typical.threshold, 3),
            "trained_on": trial.size,
        }
