"""Measuring whether samples help a detector."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from ..comparison import recipes
from ..comparison.compare import Comparison, require_own_folder
from ..comparison.config import ComparisonConfig
from ..comparison.split import split
from ..data import folders
from ..data.checking import checked
from ..data.naming import slug
from ..data.readers.options import ReadingOptions
from ..data.sets import MAX_REFERENCES, first_few
from ..errors import InputError
from ..evaluation import evaluate as evaluation
from ..evaluation import report
from ..evaluation.config import EvaluationConfig
from ..methods import DEFAULT_METHOD
from ..methods.interface import AUTO, ModelKind
from ..pipeline.job import JobSettings
from ..progress import on_terminal
from ..settings import Settings
from .common import AnyPath
from .request import JobRequest, find_photos
from .scaling import ModelSource, Scale

_logger = logging.getLogger("flawsmith")
_FULL_COUNT = 1000


def evaluate(
    dataset: AnyPath,
    *,
    real: AnyPath | None = None,
    out: AnyPath | None = None,
    name: str | None = None,
    cpu: bool = False,
    **settings: Any,
) -> report.Report:
    """Tell whether a generated dataset gives a better detector than its real photos alone.

    Args:
        dataset: A generated dataset, in any format.
        real: A folder of real labelled photos. Those that made the dataset, and copies of them, are never scored.
            By default it is the real validation photos of a dataset that holds some.
        out: The folder for the report. By default it is "evaluation" in the dataset.
        name: The type of the real defects that no folder or label names.
        cpu: Do not use a GPU.
        settings: Any evaluation setting of docs/settings.md, such as `steps=500`, or one for reading `real`.

    Returns:
        The report, whose `figures` are what report.json holds.
    """
    _require_known(settings, EvaluationConfig(), ReadingOptions())
    config = EvaluationConfig().taking(settings)
    reading = ReadingOptions().taking(settings)
    folder = report_folder(dataset, out)
    if used := report.files_in(folder):
        raise InputError(f"{folder} already holds {', '.join(used)}. Give another --out; nothing was changed.")
    photos = None
    if real is not None:
        photos = checked(folders.find_set(Path(real), name=name or "", testing=True, options=reading))
    with on_terminal() as progress:
        result = evaluation.evaluate(Path(dataset), photos, config, _device(cpu), progress)
    result.save(folder)
    return result


@torch.inference_mode()
def compare(
    *,
    dataset: AnyPath,
    out: AnyPath | None = None,
    types: str | Sequence[str] = (),
    references: int | Fraction = 0,
    good: AnyPath | None = None,
    name: str | None = None,
    allowed: AnyPath | None = None,
    checkpoint: AnyPath | None = None,
    cpu: bool = False,
    lowvram: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    log: Callable[[str], object] = _logger.info,
    **settings: Any,
) -> report.Report:
    """Hold back some real photos, make a small dataset with each recipe, and rank them by the detectors that they give.

    Args:
        dataset: A folder of real defects and good photos, as `generate` takes it.
        out: The folder for the report and the datasets. By default it is below output/compare.
        types: Which of its defect types to use. By default it is all of them.
        references: How many real defects of each type to train on, or a `Fraction` of them. 0 takes the folder's own
            training side or, if it has none, a third.
        good: A photo of a good part, or a folder of them. They replace the dataset's own.
        name: The type of the defects that no folder or label names.
        allowed: A mask of where defects may go, or a folder with one for each good photo.
        checkpoint: "sd15", "sandbox" or a .safetensors file. Without one, only `paste` is tried.
        cpu: Do not use a GPU.
        lowvram: Use ComfyUI's mode for a small GPU.
        workers: Make the samples on this many Ray workers, which have a GPU each if there are any.
        ray: The address of a Ray cluster to run the workers on. By default they run on this machine.
        log: Is told what was found, and which recipe is being tried.
        settings: Any comparison setting of docs/settings.md, such as `minutes=10`, one for reading `dataset`,
            or one that every method shares.

    Returns:
        The report, whose `figures` are what report.json holds.
    """
    _require_known(settings, ComparisonConfig(), ReadingOptions(), JobSettings())
    scale = Scale(workers, ray)
    config = ComparisonConfig().taking(settings)
    shared = {key: value for key, value in settings.items() if key == "seed" or key not in config.options()}
    request = JobRequest.of(DEFAULT_METHOD, AUTO, shared, has_masks=False, log=log)
    chosen = recipes.chosen(config, request.settings, has_model=checkpoint is not None)
    folder = comparison_folder(dataset, out)
    require_own_folder(folder)
    if not 0 <= references <= MAX_REFERENCES:
        raise InputError(f"references must be a share, or a number up to {MAX_REFERENCES}, but is {references}.")
    inputs = find_photos(request, dataset, types, good=good, name=name, allowed=allowed)
    log("\n".join([*inputs.reading, *first_few(inputs.notes)]))
    sides = split(inputs, references, config.size)

    def how_to(recipe: recipes.Recipe) -> str:
        type_list = types if isinstance(types, str) else ",".join(types)
        photos = {"dataset": dataset, "types": type_list, "good": good, "name": name, "allowed": allowed}
        needs_model = recipe.method.model is not ModelKind.NONE
        model = {"checkpoint": checkpoint, "cpu": cpu, "lowvram": lowvram} if needs_model else {}
        arguments = photos | request.reading.record() | model | {"workers": workers, "ray": ray}
        given = {key: value for key, value in arguments.items() if value and value != AUTO}
        options = given | recipe.options() | {"count": _FULL_COUNT, "out": folder / slug(recipe.name)}
        return f"To make a full dataset with {recipe.name}, run:\n{_generate_command(options)}"

    kinds = [recipe.method.model for recipe in chosen if recipe.method.model is not ModelKind.NONE]
    with scale.runner(ModelSource(str(checkpoint), cpu, lowvram), uses_model=bool(kinds), log=log) as runner:
        models = lru_cache(1)(runner.load)
        if kinds:
            models(kinds[0])  # so that a wrong checkpoint shows before the long work
        with on_terminal() as progress:
            comparison = Comparison(sides, config, folder, models, _device(cpu), progress, runner.start_job)
            result = comparison.report(chosen, how_to, log)
    result.save(folder)
    return result


def report_folder(dataset: AnyPath, out: AnyPath | None) -> Path:
    """Where `evaluate` writes its files."""
    return Path(dataset) / "evaluation" if out is None else Path(out)


def comparison_folder(dataset: AnyPath, out: AnyPath | None) -> Path:
    """Where `compare` writes its files."""
    return Path("output", "compare", Path(dataset).resolve().name) if out is None else Path(out)


def _require_known(settings: Mapping[str, Any], *groups: Settings) -> None:
    known = {name for group in groups for name in group.options()} - {"balance"}
    if unknown := [name for name in settings if name not in known]:
        raise InputError(f"There is no setting {unknown[0]!r} here. docs/settings.md lists them.")


def _device(cpu: bool) -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")


def _generate_command(options: Mapping[str, Any]) -> str:
    """Return the `generate` command with these options."""
    words = ["flawsmith", "generate"]
    for name, value in options.items():
        flag = name.replace("_", "-")
        text = value.as_posix() if isinstance(value, Path) else str(value)  # a backslash would need quotes
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return shlex.join(words)
