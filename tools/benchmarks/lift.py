"""Lift: the pixel AP, on real photos, of one small U-Net trained on each arm's defects."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

import torch
from torch import Tensor

from ...core.comfy import checkpoints, fingerprint
from ...core.comfy.cache import remembered
from ...core.comfy.start import start
from ...core.data.folders import find_set
from ...core.data.sets import DefectSet, checked
from ...core.errors import InputError
from ...core.evaluation import detector, examples, scores
from ...core.evaluation.examples import Example
from . import arms

HALVES = ("report", "tune")
_SIDE = 256
_load = cache(checkpoints.load)


@dataclass(frozen=True)
class Setting:
    """`half` is the half of each set's real photos that is scored; the other is for tuning."""

    budget: arms.Budget
    checkpoint: str
    half: str
    seeds: int
    steps: int


@torch.inference_mode()
def trial(folder: Path, arm: str, setting: Setting) -> list[float]:
    """One arm on one set, with the first real defect of each type as its reference: the pixel AP for each seed."""
    inputs = checked(find_set(folder), references=1)
    good = [Example.of(photo.name, "", photo.read(), None, _SIDE) for photo in inputs.good]
    training, real = [*_samples(inputs, arm, setting), *good], _real(folder, inputs, setting.half)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    found = []
    for seed in range(setting.seeds):
        network = detector.train(training, setting.steps, seed, device, lambda: None)
        found.append(scores.average_precision(real, [detector.predict(network, example) for example in real]))
    print(f"{folder.name:20}{arm:14}", *(f"{value:6.1f}" for value in found), flush=True)
    return found


def _real(folder: Path, used: DefectSet, half: str) -> list[Example]:
    """Every other photo of each type, and of the good ones."""
    seen = [real.photo_digest for found in used.defects.values() for real in found] + [one.digest for one in used.good]
    real = examples.real(checked(find_set(folder, testing=True)), _SIDE, seen)
    kinds = dict.fromkeys(example.defect for example in real)
    return [one for kind in kinds for one in [one for one in real if one.defect == kind][HALVES.index(half) :: 2]]


def _samples(inputs: DefectSet, arm: str, setting: Setting) -> list[Example]:
    """Cached by the photos, the recipe, the model and the code that draws them."""
    job, method = arms.recipe(arm, "part", setting.budget)
    checkpoint, count = _load(setting.checkpoint, inpainting=arm == "driftremover"), setting.budget.count

    def make() -> dict[str, Tensor]:
        made = (
            arms.augmented(inputs, count)
            if arm == "real_only"
            else arms.generated(checkpoint, inputs, job, method, count)
        )
        found = [Example.of("", *sample, _SIDE) for sample in made]
        return {f"{n:06d} {one.defect}": torch.cat([one.image, one.label[None]]) for n, one in enumerate(found)}

    root = Path(__file__).parents[1]
    code = [
        file.read_bytes() for name in ("synthesis", "methods", "host") for file in sorted((root / name).glob("*.py"))
    ]
    photos = {kind: found[0].digest for kind, found in inputs.defects.items()}, [one.digest for one in inputs.good]
    key = photos, job.record(), type(method).__name__, arm == "real_only", count, Path(arms.__file__).read_bytes(), code
    stored = remembered(f"lift-{fingerprint.fingerprint(key, fingerprint.of_checkpoint(checkpoint))}", make)
    return [Example(name, name[7:], stored[name][:3], stored[name][3] > 0) for name in sorted(stored)]


def measure(root: Path, names: Sequence[str], setting: Setting) -> dict[str, object]:
    """Each arm's mean over sets and seeds. Trials run side by side, one to a core."""
    sets = sorted(folder for folder in root.iterdir() if (folder / "ground_truth").is_dir())
    if not sets:
        raise InputError(f"{root} holds no set in MVTec's layout. Give the folder above the sets.")
    slow_first = sorted(names, key=lambda arm: arm in ("real_only", "cut_paste", "perlin", "best", "fast"))
    os.environ["OMP_NUM_THREADS"] = "1"
    workers = min(os.cpu_count() or 1, len(sets) * len(names), 12)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), start) as pool:
        trials = {(arm, folder): pool.submit(trial, folder, arm, setting) for arm in slow_first for folder in sets}
        table = {arm: {folder.name: trials[arm, folder].result() for folder in sets} for arm in names}
    by_seed = {arm: [fmean(seed) for seed in zip(*rows.values(), strict=True)] for arm, rows in table.items()}
    return {
        **{arm: round(fmean(means), 2) for arm, means in by_seed.items()},
        "by_set": {arm: {name: round(fmean(row), 1) for name, row in rows.items()} for arm, rows in table.items()},
        "seed_deviation": {arm: round(stdev(means), 2) for arm, means in by_seed.items() if len(means) > 1},
        "half": setting.half,
    }
