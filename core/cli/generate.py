"""`flawsmith generate` and `flawsmith remake`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import torch

from ..comfy.start import start
from ..data import folders
from ..data.augment import Augmentation
from ..data.manifest import MANIFEST, sample_range
from ..data.masks import mask_png
from ..data.sets import DefectSet, checked
from ..data.writer import CONTACT_SHEET, DatasetWriter, Export
from ..errors import InputError
from ..methods.settings import DEFAULT, DriftRemoverConfig, O2MAGConfig
from ..pipeline.job import AUTO, Job, Placement, settings_for


@torch.inference_mode()
def generate(options: Namespace) -> None:
    """Every input is read, and so checked, before the model is loaded."""
    shape = options.shape or ("masks" if options.masks else Placement.shape)
    job = Job(
        object=options.object,
        seed=options.seed,
        focus=options.focus,
        placement=Placement(shape, options.where, options.per_image, options.size_variety),
        augmentation=Augmentation(options.flip_horizontal, options.flip_vertical, options.shift, options.rotate),
        check=options.check,
    )
    indexes, found = sample_range(options.start, options.count), _inputs(options)
    job.placement.require(len(found.shapes))
    inputs = checked(found, options.references)
    print(inputs.summary(), flush=True)
    writer = DatasetWriter(options.out, inputs, Export(options.format, options.validation), job.thing, job.augmentation)

    start(cpu=options.cpu, lowvram=options.lowvram)
    from ..comfy import checkpoints, model, progress
    from ..pipeline import generation

    checkpoint = checkpoints.load(options.checkpoint, inpainting=options.method == "driftremover")
    job = replace(job, settings=_settings(options, model.preferred_preset(checkpoint.model)))
    with progress.terminal_bar():
        summary = generation.generate(checkpoint, Path(options.checkpoint).name, writer, job, indexes)
    print(f"{summary} Look at {options.out / CONTACT_SHEET}")


def _settings(options: Namespace, own: str) -> O2MAGConfig | DriftRemoverConfig:
    """Step counts with no preset are the paper's steps."""
    counted = options.steps or options.ago_steps is not None
    ago_steps = DEFAULT.ago_steps if options.ago_steps is None else options.ago_steps
    preset = options.preset or ("paper" if counted else AUTO)
    return settings_for(options.method, options.steps, ago_steps, options.token_steps, preset, own)


def _inputs(options: Namespace) -> DefectSet:
    if options.dataset:
        types = folders.type_list(options.types)
        found = folders.find_set(options.dataset, name=options.name or "", types=types, good=options.good)
    else:
        good = folders.good_photos(options.good, without=[options.defect, options.mask])
        found = DefectSet({options.name: [folders.one_defect(options.defect, options.mask)]}, good)
    found = folders.with_regions(found, options.allowed) if options.allowed else found
    return replace(found, shapes=folders.mask_files(options.masks)) if options.masks else found


@torch.inference_mode()
def remake(options: Namespace) -> None:
    folder = options.dataset.parent if options.dataset.name == MANIFEST else options.dataset
    files = options.out, options.out.with_name(f"{options.out.stem}_mask.png")
    if options.out.suffix.lower() != ".png" or any(file.exists() for file in files):
        raise InputError(f"Give --out a name that ends in .png, and is free both as {files[0]} and as {files[1]}.")

    start(cpu=options.cpu)
    from ..comfy import checkpoints, progress
    from ..pipeline import generation

    line = generation.manifest_line(folder, options.line)
    checkpoint = checkpoints.load(options.checkpoint or line["checkpoint"], inpainting=line["inpainting"])
    with progress.terminal_bar():
        made = generation.remake(checkpoint, folder, line)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for file, content in zip(files, (made.photo.png(), mask_png(made.label)), strict=True):
        file.write_bytes(content)
    print(f"Made {line['image']} again as {files[0]}, with its label in {files[1]}")
