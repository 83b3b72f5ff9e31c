"""A recipe is one way of making a dataset: a method, one of its presets, and the job's settings."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data import manifest
from ..data.export import Export
from ..data.naming import comma_list, slug
from ..data.sets import DefectSet
from ..errors import InputError
from ..evaluation.generated import Generated
from ..methods import METHODS, method_named
from ..methods.interface import PAPER, Method, ModelKind
from ..pipeline.dataset_job import DatasetJob, StartJob, open_dataset
from ..pipeline.job import Job, JobSettings
from ..progress import Progress
from .config import ComparisonConfig

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

_EXPORT = Export(format="plain", validation=0)

Models = Callable[[ModelKind], "Checkpoint"]
"""Returns the checkpoint for the methods that want this kind."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """`changes` are the settings of its method that differ from the preset's."""

    name: str
    method: Method[Any]
    settings: JobSettings
    preset: str = PAPER
    changes: tuple[tuple[str, int], ...] = ()

    def options(self) -> dict[str, Any]:
        """Return the options of `generate` that follow this recipe."""
        preset = {"preset": self.preset} if len(self.method.presets) > 1 else {}
        defaults = JobSettings().options()
        shared = {name: one.default for name, one in self.settings.options().items() if one != defaults[name]}
        return {"method": self.method.name, **preset, **dict(self.changes), **shared}

    def make(
        self,
        inputs: DefectSet,
        models: Models | None,
        config: ComparisonConfig,
        parent: Path,
        progress: Progress,
        start_job: StartJob = DatasetJob,
    ) -> tuple[Generated, list[str]]:
        """Make a small dataset below `parent`, or finish it, and return it with a note if it lacks any sample.

        Its folder is named after all that decides its samples, so other photos or settings never meet an old one.
        """
        job = Job(inputs, self.method, self.settings)
        checkpoint = None
        if models and self.method.model is not ModelKind.NONE:
            checkpoint = models(self.method.model)
        folder = parent / f"{slug(self.name)}-{_digest(job, checkpoint, config.count)}"
        dataset_job = start_job(open_dataset(folder, job, _EXPORT), job, checkpoint, None, progress)
        notes = []
        try:
            dataset_job.generate(range(config.count))
        except InputError as error:
            if not any(manifest.lines(folder)):
                raise
            notes.append(f"{self.name} was scored on the samples that it made. {error}")
        return Generated.read(folder, config.size), notes


def _digest(job: Job, checkpoint: "Checkpoint | None", count: int) -> str:
    model = None
    if checkpoint:
        from ..comfy import fingerprint  # which cannot be imported before ComfyUI has been found

        model = fingerprint.of_checkpoint(checkpoint)
    inputs = job.inputs
    defects = [(kind, one.name, one.digest) for kind, found in inputs.defects.items() for one in found]
    others = [one.digest for found in inputs.set_aside.values() for one in found]
    good = [(photo.name, photo.digest, photo.allowed and photo.allowed.digest) for photo in inputs.good]
    own = [(photo.name, photo.digest, photo.given) for photo in inputs.own.photos] if inputs.own else []
    record = job.record(), model, count, defects, others, good, own, [shape.digest for shape in inputs.shapes]
    return hashlib.sha256(ascii(record).encode()).hexdigest()[:8]


def chosen(config: ComparisonConfig, settings: JobSettings, *, has_model: bool) -> list[Recipe]:
    """Return the recipes that are asked for, or all that can run. One that comes again draws with another seed."""
    recipes = []
    repeats: Counter[str] = Counter()
    for name in comma_list(config.recipes) or _all_names(has_model):
        recipe = _named(name, config, settings)
        if recipe.method.model is not ModelKind.NONE and not has_model:
            raise InputError(f"The recipe {name} needs a model. Give a checkpoint, or leave that recipe out.")
        repeat = repeats[recipe.name]
        repeats[recipe.name] += 1
        if repeat:
            reseeded = settings.changed(seed=(settings.seed + repeat) % 2**64)
            recipe = replace(recipe, name=f"{recipe.name} ({repeat + 1})", settings=reseeded)
        recipes.append(recipe)
    return recipes


def _all_names(has_model: bool) -> list[str]:
    """Return the quickest first, so that a short budget goes furthest. A method lists its quick presets last."""
    kinds = list(ModelKind) if has_model else [ModelKind.NONE]
    methods = [method for kind in kinds for method in METHODS.values() if method.model is kind]
    return [f"{method.name}:{preset}" for method in methods for preset in reversed(list(method.presets))]


def _named(name: str, config: ComparisonConfig, settings: JobSettings) -> Recipe:
    method_name, _, preset = name.partition(":")
    preset = preset or PAPER
    method = method_named(method_name).preset(preset)
    options = method.config.options()
    changes = {key: count for key, count in config.step_counts.items() if key in options and options[key].default}
    shown = f"{method.name}:{preset}" if len(method.presets) > 1 else method.name
    return Recipe(shown, method.changed(**changes), settings, preset, tuple(changes.items()))
