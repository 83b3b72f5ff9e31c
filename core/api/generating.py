"""Making a dataset."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ..data import folders
from ..data.manifest import SampleRange
from ..data.sets import MAX_REFERENCES, DefectSet, checked
from ..data.writer import Export
from ..errors import InputError
from ..methods import DEFAULT_METHOD, METHODS, method_named
from ..methods.interface import AUTO, Method, ModelKind
from ..pipeline.dataset_job import DatasetJob, Summary, open_dataset
from ..pipeline.job import Job, JobSettings
from ..progress import on_terminal
from ..settings import Settings
from .common import DEFAULT_CHECKPOINT, AnyPath, load_checkpoint

if TYPE_CHECKING:
    pass

_logger = logging.getLogger("flawsmith")


@torch.inference_mode()
def generate(
    *,
    out: AnyPath,
    dataset: AnyPath | None = None,
    types: str | Sequence[str] = (),
    references: int | Fraction = 0,
    defect: AnyPath | None = None,
    mask: AnyPath | None = None,
    good: AnyPath | None = None,
    name: str | None = None,
    masks: AnyPath | None = None,
    allowed: AnyPath | None = None,
    method: str = DEFAULT_METHOD,
    preset: str = AUTO,
    checkpoint: AnyPath = DEFAULT_CHECKPOINT,
    cpu: bool = False,
    lowvram: bool = False,
    log: Callable[[str], object] = _logger.info,
    **settings: Any,
) -> Summary:
    """Make a dataset of labelled defect images, finish one that was stopped, or add to one.

    Args:
        out: A new folder, or one that the same job has begun.
        dataset: A folder of real defects and good photos.
        types: Which of its defect types to use. By default it is all of them.
        references: How many real defects of each type to use, or a `Fraction` of them. 0 uses all.
        defect: One photo of a real defect, in place of `dataset`. It needs `mask`, `good` and `name`.
        mask: That defect's mask, or its LabelMe file.
        good: A photo of a good part, or a folder of them. They replace the dataset's own.
        name: The type of the defects that no folder or label names.
        masks: A target mask of your own, or a folder of them.
        allowed: A mask of where defects may go, or a folder with one for each good photo.
        method: The name of the method that draws the defects.
        preset: The method's preset, which `settings` then change.
        checkpoint: "sd15", "sandbox" or a .safetensors file. A method that needs no model loads none.
        cpu: Do not use a GPU.
        lowvram: Use ComfyUI's mode for a small GPU.
        log: Is told which photos were found and left out, before the long work starts.
        settings: Any setting of docs/settings.md, such as `count=100`, `format="yolo"` or `boost=50`.

    Returns:
        How many samples were made and how many tries were rejected.

    Raises:
        InputError: Something given cannot be used, and the message says what to do about it.
    """
    method_type = method_named(method)
    method_settings = _method_settings(method_type, settings, log)
    if masks is not None:
        settings.setdefault("shape", "masks")
    job_settings = JobSettings().taking(settings)
    export = Export().taking(settings)
    indexes = SampleRange().taking(settings).indexes()
    chosen = method_type.preset(preset).changed(**method_settings)

    # Every input is read, and so checked, before the model is loaded.
    found = _find_photos(dataset, types, defect, mask, good, name)
    if allowed is not None:
        found = folders.with_regions(found, Path(allowed))
    if masks is not None:
        found = replace(found, shapes=folders.mask_files(Path(masks)))
    job_settings.placement.require(len(found.shapes))
    if not 0 <= references <= MAX_REFERENCES:
        raise InputError(f"references must be a share, or a number up to {MAX_REFERENCES}, but is {references}.")
    job = Job(checked(found, references), chosen, job_settings)
    log(job.inputs.summary())
    writer = open_dataset(Path(out), job, export)

    loaded = None
    if method_type.model is not ModelKind.NONE:
        inpainting = method_type.model is ModelKind.INPAINTING
        loaded = load_checkpoint(str(checkpoint), inpainting=inpainting, cpu=cpu, lowvram=lowvram)
        # Only now is it known which preset the model prefers.
        job = replace(job, method=method_type.preset(preset, loaded).changed(**method_settings))
    with on_terminal() as progress:
        return DatasetJob(writer, job, loaded, Path(checkpoint).name, progress).generate(indexes)


def _method_settings(
    method: type[Method[Any]], settings: Mapping[str, Any], log: Callable[[str], object]
) -> dict[str, Any]:
    """Pick out the method's own settings. One that only another method has is named and ignored."""
    shared = _option_names([JobSettings(), Export(), SampleRange()])
    own = _option_names([method.defaults()])
    of_any_method = _option_names(other.defaults() for other in METHODS.values())
    for name in settings:
        if name in shared or name in own:
            continue
        if name not in of_any_method:
            raise InputError(f"There is no setting {name!r}. docs/settings.md lists them.")
        log(f"Ignored {name}, which is not a setting of {method.name}.")
    return {name: value for name, value in settings.items() if name in own}


def _option_names(all_settings: Iterable[Settings]) -> set[str]:
    return {name for settings in all_settings for name in settings.options()}


def _find_photos(
    dataset: AnyPath | None,
    types: str | Sequence[str],
    defect: AnyPath | None,
    mask: AnyPath | None,
    good: AnyPath | None,
    name: str | None,
) -> DefectSet:
    if dataset is not None and defect is None and mask is None:
        type_names = folders.type_list(types) if isinstance(types, str) else types
        good_path = None if good is None else Path(good)
        return folders.find_set(Path(dataset), name=name or "", types=type_names, good=good_path)
    if dataset is not None or defect is None or mask is None or good is None or name is None:
        raise InputError("Give either --dataset, or all of --defect, --mask, --good and --name.")
    if not name.strip():
        raise InputError("The defect word is empty. Name the defect, such as 'crack'.")
    photos = folders.good_photos(Path(good), without=[Path(defect), Path(mask)])
    return DefectSet({name: [folders.one_defect(Path(defect), Path(mask))]}, photos)
