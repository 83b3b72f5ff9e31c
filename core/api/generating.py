"""Making a dataset."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch

from ..data.files import Store
from ..data.out_folder import require_apart_from_inputs
from ..methods import DEFAULT_METHOD
from ..methods.interface import AUTO, ModelKind
from ..methods.words import defect_words
from ..pipeline import preview as previewing
from ..pipeline.dataset_job import Summary, open_dataset
from ..pipeline.job import Job
from ..progress import on_terminal
from .common import DEFAULT_CHECKPOINT, AnyPath
from .request import JobRequest, find_photos
from .scaling import ModelSource, Scale

PREVIEW = "preview"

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
    workers: int | None = None,
    ray: str | None = None,
    log: Callable[[str], object] = _logger.info,
    **settings: Any,
) -> Summary:
    """Make a dataset of labelled defect images, finish one that was stopped, or add to one.

    Args:
        out: A new folder, or one that the same job has begun.
        dataset: A folder of real defects: a YOLO, COCO or Pascal VOC dataset, or photos with masks or LabelMe files.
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
        checkpoint: "sd15", "sandbox", a .safetensors file or a diffusers folder. paste loads none.
        cpu: Do not use a GPU. On a machine that has none, a full-size model is refused without this.
        lowvram: Use ComfyUI's mode for a small GPU.
        workers: Make the samples on this many Ray workers, which have a GPU each if there are any.
        ray: The address of a Ray cluster to run the workers on. By default they run on this machine.
        log: Is told which photos were found and left out, and which model runs where, before the long work starts.
        settings: Any setting of docs/settings.md, such as `count=100`, `format="yolo"` or `boost=50`.
            `balance=200` is short for `balance=True, count=200`.

    Returns:
        How many samples were made and how many tries were rejected.

    Raises:
        InputError: Something given cannot be used, and the message says what to do about it.
    """
    scale = Scale(workers, ray)
    request = JobRequest.of(method, preset, settings, has_masks=masks is not None, log=log)
    # Every input is read, and so checked, before the model is loaded.
    inputs = find_photos(request, dataset, types, references, defect, mask, good, name, masks, allowed)
    job = request.job(inputs)
    writer = open_dataset(Path(out), job, request.export)
    log(writer.inputs.summary())
    if job.outliner != job.settings.outline:
        log(f"Boxes are outlined by {'SAM 2.1' if job.outliner == 'sam' else 'a threshold, since SAM cannot be had'}.")

    uses_model = job.method.model is not ModelKind.NONE
    with scale.runner(ModelSource(str(checkpoint), cpu, lowvram), uses_model=uses_model, log=log) as runner:
        loaded = None
        if uses_model:
            loaded = runner.load(job.method.model)
            job = replace(job, method=request.method(loaded))  # only now is it known which preset the model prefers
            log(_prompt_words(job))
        with on_terminal() as progress:
            return runner.start_job(writer, job, loaded, Path(checkpoint).name, progress).generate(request.indexes)


def _prompt_words(job: Job) -> str:
    defects = ", ".join(dict.fromkeys(repr(defect_words(name)) for name in job.inputs.defects))
    return f"The model is told that the part is {job.object_word!r} (--object changes that), and to draw {defects}."


@torch.inference_mode()
def preview(*, out: AnyPath = "output", log: Callable[[str], object] = _logger.info, **options: Any) -> list[Path]:
    """Show in seconds, with no model, what `generate` would read and where it would put defects.

    Args:
        out: The pictures go in its subfolder "preview". Nothing else is written.
        log: Is told what was read and left out.
        options: Any other argument of `generate`.

    Returns:
        The picture of each reference's outline and, if any defect found a place, the picture of those places.
    """
    for name in ("checkpoint", "cpu", "lowvram", "workers", "ray"):
        options.pop(name, None)
    names = ("dataset", "types", "references", "defect", "mask", "good", "name", "masks", "allowed")
    photos = {name: options.pop(name) for name in names if name in options}
    method, preset = options.pop("method", DEFAULT_METHOD), options.pop("preset", AUTO)
    request = JobRequest.of(method, preset, options, has_masks=photos.get("masks") is not None, log=log)
    job = request.job(find_photos(request, **photos, narrow=previewing.enough_of))
    folder = Path(out) / PREVIEW
    require_apart_from_inputs(Path(out), job.inputs)
    writer = open_dataset(folder, job, request.export)
    log(writer.inputs.summary())
    found = previewing.preview(replace(job, inputs=writer.inputs), writer.usable)
    for remark in found.remarks:
        log(remark)
    pictures = {"references.png": found.references, "places.png": found.places}
    files = {name: picture.png() for name, picture in pictures.items() if picture}
    store = Store(folder)
    with store.locked():
        store.put(files)
    return [folder / name for name in files]
