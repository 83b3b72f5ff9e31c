"""Lift: the pixel AP, on real photos, of one small U-Net trained on each arm's defects."""

import multiprocessing
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

import torch
from torch import Tensor

from ...core.comfy import checkpoints, fingerprint
from ...core.comfy.start import start
from ...core.data.cache import remembered
from ...core.data.checking import checked
from ...core.data.folders import find_set
from ...core.data.sets import DefectSet
from ...core.errors import InputError
from ...core.evaluation import detector, examples, scores
from ...core.evaluation.examples import Example
from ...core.methods.interface import ModelKind
from . import arms

HALVES = ("report", "tune")
_SIDE = 256
_CORE = Path(__file__).parents[2] / "core"
_load = cache(checkpoints.load)


@dataclass(frozen=True)
class LiftConfig:
    """`half` is the half of each set's real photos that is scored; the other is for tuning."""

    budget: arms.Budget
    checkpoint: str
    half: str
    seeds: int
    steps: int


@torch.inference_mode()
def trial(folder: Path, arm: str, config: LiftConfig) -> list[float]:
    """Return one arm's pixel AP on one set, for each seed. The first real defect of each type is its reference."""
    inputs = checked(find_set(folder), references=1)
    good = [Example.of(photo.name, "", photo.read(), None, _SIDE) for photo in inputs.good]
    training = [*_samples(inputs, arm, config), *good]
    real = _real(folder, inputs, config.half)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    found = []
    for seed in range(config.seeds):
        network = detector.train(training, config.steps, seed, device, lambda: None)
        found.append(scores.average_precision(real, [detector.predict(network, example) for example in real]))
    print(f"{folder.name:20}{arm:14}", *(f"{value:6.1f}" for value in found), flush=True)
    return found


def _real(folder: Path, used: DefectSet, half: str) -> list[Example]:
    """The photos to score on: every other photo of each type, and of the good ones."""
    seen = [real.photo_digest for found in used.defects.values() for real in found]
    seen += [photo.digest for photo in used.good]
    by_type = defaultdict(list)
    for example in examples.real(checked(find_set(folder, testing=True)), _SIDE, seen):
        by_type[example.defect].append(example)
    return [example for of_type in by_type.values() for example in of_type[HALVES.index(half) :: 2]]


def _samples(inputs: DefectSet, arm: str, config: LiftConfig) -> list[Example]:
    """One arm's training defects. Every arm of ours gets the real defects too, as a default export holds them.

    The samples are cached by the photos, the job, the model and the code that draws them.
    """
    count = config.budget.count
    if baseline := {"real_only": arms.augmented, "copy_paste": arms.copy_pasted}.get(arm):
        return [Example.of("", *sample, _SIDE) for sample in baseline(inputs, count)]
    job = arms.job_of(arm, inputs, config.budget)
    checkpoint = None
    if job.method.model is not ModelKind.NONE:
        checkpoint = _load(config.checkpoint, inpainting=job.method.model is ModelKind.INPAINTING)

    def make() -> dict[str, Tensor]:
        made = [Example.of("", *sample, _SIDE) for sample in arms.generated(job, checkpoint, count)]
        return {f"{n:06d} {one.defect}": torch.cat([one.image, one.label[None]]) for n, one in enumerate(made)}

    sources = [*sorted(_CORE.rglob("*.py")), Path(arms.__file__)]
    digest = fingerprint.fingerprint(
        {defect: found[0].digest for defect, found in inputs.defects.items()},
        [photo.digest for photo in inputs.good],
        job.record(),
        count,
        checkpoint and fingerprint.of_checkpoint(checkpoint),
        [file.read_bytes() for file in sources],
    )
    cached = []
    for name, channels in sorted(remembered(f"lift-{digest}", make).items()):
        _, _, defect = name.partition(" ")
        cached.append(Example(name, defect, channels[:3], channels[3] > 0))
    return cached + [Example.of("", *image, _SIDE) for image in arms.real_defects(inputs, count)]


def measure(root: Path, names: Sequence[str], config: LiftConfig) -> dict[str, object]:
    """Return each arm's mean over sets and seeds. Trials run side by side, one to a core."""
    sets = sorted(folder for folder in root.iterdir() if (folder / "ground_truth").is_dir())
    if not sets:
        raise InputError(f"{root} holds no set in MVTec's layout. Give the folder above the sets.")
    slow_first = sorted(names, key=lambda arm: arm in ("real_only", "copy_paste", "perlin", "best", "fast"))
    os.environ["OMP_NUM_THREADS"] = "1"
    workers = min(os.cpu_count() or 1, len(sets) * len(names), 12)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), start) as pool:
        trials = {(arm, folder): pool.submit(trial, folder, arm, config) for arm in slow_first for folder in sets}
        table = {arm: {folder.name: trials[arm, folder].result() for folder in sets} for arm in names}
    by_seed = {arm: [fmean(seed) for seed in zip(*rows.values(), strict=True)] for arm, rows in table.items()}
    return {
        **{arm: round(fmean(means), 2) for arm, means in by_seed.items()},
        "by_set": {arm: {name: round(fmean(row), 1) for name, row in rows.items()} for arm, rows in table.items()},
        "seed_deviation": {arm: round(stdev(means), 2) for arm, means in by_seed.items() if len(means) > 1},
        "half": config.half,
    }
