"""Evaluates one dataset: the same detector is trained with it and without it, and scored on unseen real photos."""

from dataclasses import replace
from pathlib import Path

import torch

from ..data.sets import DefectSet
from ..errors import InputError
from ..progress import Progress
from . import holdout, perceptual, trials
from .config import EvaluationConfig
from .detector import Trainer
from .examples import ignoring
from .findings import Findings, counted
from .generated import Generated
from .holdout import Holdout
from .networks import ResNetUNet
from .report import Report

_CLASSIFIER_SHARE = 5  # detector steps for each of the classifier's


def evaluate(
    folder: Path, photos: DefectSet | None, config: EvaluationConfig, device: torch.device, progress: Progress
) -> Report:
    """Score a dataset on a checked set's photos or, with no set, on the real validation photos that it holds."""
    dataset, scored = held_back(Generated.read(folder, config.size), photos, config.size)
    trainer = Trainer(config, device, progress)
    real_training = dataset.real_training()
    baseline = trials.run(trials.BASELINE, real_training, scored, trainer)
    trial = trials.run("the dataset", dataset.training(), scored, trainer)
    trial = replace(trial, samples=dataset.beside_references())

    looks, notes = {}, []
    if config.perceptual:
        steps = (config.steps or ResNetUNet.steps) // _CLASSIFIER_SHARE
        try:
            looks = perceptual.figures(dataset.of_one_type(), scored.flawed, steps, config.seed, device, progress)
        except InputError as error:
            notes.append(f"{error} Type accuracy, KID and diversity were not measured.")
    real_photos = len({example.name for example in ignoring(real_training, scored.ignored) if example.labels})
    findings = Findings([trial], baseline, real_photos, scored, trainer, notes, looks)
    protocol = {"steps": trainer.steps, "side": config.size, "seed": config.seed, "seeds": config.seeds}
    more = {"trained_on_real": len(dataset.real), "protocol": protocol | {"looks": config.perceptual}}
    return Report(findings, findings.figures() | more)


def held_back(dataset: Generated, photos: DefectSet | None, side: int) -> tuple[Generated, Holdout]:
    """Return what to train on, and what to score. If no good photo is unseen, the dataset gives some up."""
    if photos is None and not any(photo.labels for photo in dataset.held_out):
        raise InputError("The dataset holds no real defects for validation. Name a folder of real labelled photos.")
    candidates = dataset.held_out if photos is None else holdout.read(holdout.held_out_side(photos), side)
    notes = photos.notes if photos else ()
    scored = Holdout.of(candidates, dataset.sources(), notes, dataset.other_types, dataset.digests)
    if not scored.flawed:
        raise InputError(
            "Every real defect made this dataset, or is a copy of a picture in it, so none is left to score. "
            "Give other photos, or generate from fewer references. Or let `compare`, or Compare Recipes, hold some "
            "back for you."
        )
    if scored.good:
        return dataset, scored
    dataset, spare = dataset.holding_back()
    good = Holdout.of(spare, dataset.sources()).good
    if good:
        note = f"Held back {counted(len(good), 'good photo')} of the dataset, and every sample drawn there."
        scored = replace(scored, photos=[*scored.photos, *good]).noting(note)
    return dataset, scored
