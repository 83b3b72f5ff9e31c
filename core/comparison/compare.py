"""Runs a comparison: each recipe makes a small dataset, and is ranked by the detectors that are trained on it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic

import torch
from torch import Tensor

from ..data.out_folder import require_apart_from_inputs
from ..errors import InputError
from ..evaluation import report, trials
from ..evaluation.detector import Trainer
from ..evaluation.findings import Findings, counted
from ..evaluation.report import Report
from ..evaluation.trials import Trial
from ..evaluation.verdict import BETTER, FEWEST_PHOTOS, WORSE
from ..pipeline.dataset_job import DatasetJob, StartJob
from ..progress import Progress
from .config import ComparisonConfig
from .recipes import Models, Recipe
from .split import Split

RECIPES = "recipes"
_SLIGHT = 2  # points of AP


class _OutOfTimeError(Exception):
    """The budget has run out."""


class _Budget(Progress):
    """Passes steps on, and ends the work at the first one that is too late. Work that was cached takes no step."""

    def __init__(self, progress: Progress, minutes: float) -> None:
        super().__init__()
        self._progress = progress
        self._deadline = monotonic() + 60 * minutes

    def step(self, preview: Tensor | None = None) -> None:
        if monotonic() > self._deadline:
            raise _OutOfTimeError
        self._progress.step(preview)

    def expect(self, steps: int) -> None:
        self._progress.expect(steps)


def require_own_folder(folder: Path) -> None:
    """Refuse a folder in which a comparison would replace any report but its own."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder to write to.")
    if (used := report.files_in(folder)) and not (folder / RECIPES).is_dir():
        raise InputError(f"{folder} already holds {', '.join(used)}. Give another folder; nothing was changed.")


class Comparison:
    """Compares recipes on one split. Their datasets are kept in `folder`, so that another run goes on from there."""

    def __init__(
        self,
        split: Split,
        config: ComparisonConfig,
        folder: Path,
        models: Models | None,
        device: torch.device,
        progress: Progress,
        start_job: StartJob = DatasetJob,
    ) -> None:
        require_own_folder(folder)
        if not (folder / RECIPES).is_dir():
            require_apart_from_inputs(folder, split.training)
        self._split = split
        self._config = config
        self._folder = folder
        self._models = models
        self._start_job = start_job
        self._progress = _Budget(progress, config.minutes)
        self.trainer = Trainer(config, device, self._progress)
        self.notes: list[str] = []

    def trial(self, recipe: Recipe) -> Trial:
        """Make a recipe's dataset, and score the detectors that are trained on it."""
        parent = self._folder / RECIPES
        dataset, notes = recipe.make(
            self._split.training, self._models, self._config, parent, self._progress, self._start_job
        )
        self.notes += notes
        trial = trials.run(recipe.name, dataset.training(), self._split.holdout, self.trainer)
        return replace(trial, samples=dataset.beside_references())

    def report(
        self, recipes: Sequence[Recipe], how_to: Callable[[Recipe], str], log: Callable[[str], object]
    ) -> Report:
        """Rank as many recipes as the budget allows. `how_to` says how the user makes a dataset with one."""
        baseline = None
        finished: dict[Trial, Recipe] = {}
        waiting = list(recipes)
        photos = len(self._split.holdout.flawed)
        too_few = f" That is too few to tell: a verdict needs {FEWEST_PHOTOS}." if photos < FEWEST_PHOTOS else ""
        log(f"Held back for scoring: {counted(photos, 'photo')} of real defects.{too_few}")
        try:
            log(f"Training on the {trials.BASELINE}.")
            baseline = trials.run(trials.BASELINE, self._split.examples, self._split.holdout, self.trainer)
            for recipe in recipes:
                log(f"Trying {recipe.name}.")
                try:
                    finished[self.trial(recipe)] = recipe
                except InputError as error:
                    self.notes.append(f"{recipe.name} could not run. {error}")
                waiting.remove(recipe)
        except _OutOfTimeError:
            self.notes.insert(
                0,
                f"Time ran out before these had finished: {', '.join(recipe.name for recipe in waiting)}. "
                "Run it again to go on, with more minutes if it gets no further.",
            )
        if baseline is None or not finished:
            raise InputError("\n".join(self.notes))

        real_photos = sum(bool(example.labels) for example in self._split.examples)
        findings = Findings(list(finished), baseline, real_photos, self._split.holdout, self.trainer, self.notes)
        winner = finished[findings.leader] if findings.verdict == BETTER else None
        findings = replace(findings, advice=how_to(winner) if winner else _no_winner(findings))
        ranking = [
            {"name": trial.name, **findings.figures_of(trial), "options": finished[trial].options()}
            for trial in findings.ranking
            if trial in finished
        ]
        more = {
            "winner": winner and winner.name,
            "recipes": ranking,
            "unfinished": [recipe.name for recipe in waiting],
            "advice": findings.advice,
            "protocol": self._config.record() | {"steps": self.trainer.steps},
        }
        return Report(findings, findings.figures() | more)


def _no_winner(findings: Findings) -> str:
    if findings.verdict == WORSE:
        return "None of these recipes helps. Train on your real photos alone."
    if all(change.gain + change.margin <= _SLIGHT for change in findings.differences.values()):
        return f"None of these recipes helps by more than {_SLIGHT} points. Train on your real photos alone."
    return "None of these recipes is shown to help. More photos of real defects would give a surer answer."
