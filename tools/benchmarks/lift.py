"""Lift: the pixel AP, on real photos, of one small U-Net trained on each arm's defects."""

import multiprocessing
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

import torch

from ...core.comfy import checkpoints, fingerprint
from ...core.comfy.model import Checkpoint
from ...core.comfy.start import start
from ...core.comparison.compare import Comparison
from ...core.comparison.config import ComparisonConfig
from ...core.comparison.split import Split, split
from ...core.data import cache as disk_cache
from ...core.data.checking import checked
from ...core.data.folders import find_set
from ...core.errors import InputError
from ...core.evaluation import trials
from ...core.evaluation.examples import Example
from ...core.methods.interface import ModelKind
from ...core.progress import Progress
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
    """Return one arm's pixel AP on one set, for each seed. It is a trial of `compare`, with the small detector."""
    sides = halved(folder, config.half)
    count = config.budget.count
    settings = ComparisonConfig(pretrained=False, steps=config.steps, seeds=config.seeds, count=count, minutes=100_000)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def models(kind: ModelKind) -> Checkpoint:
        return _load(config.checkpoint, inpainting=kind is ModelKind.INPAINTING)

    # A dataset of a method that Flawsmith does not have cannot be opened again, so Perlin's is not kept.
    scratch = TemporaryDirectory()
    samples = Path(scratch.name) if arm == "perlin" else _samples_folder()
    comparison = Comparison(sides, settings, samples, models, device, Progress())
    if script := {"real_only": arms.augmented, "copy_paste": arms.copy_pasted}.get(arm):
        made = [Example.of("", photo, {kind: label}, _SIDE) for kind, photo, label in script(sides.training, count)]
        good = [example for example in sides.examples if not example.labels]
        result = trials.run(arm, [*made, *good], sides.holdout, comparison.trainer)
    else:
        result = comparison.trial(arms.recipe_of(arm, config.budget))
    scratch.cleanup()
    found = [scores.ap for scores in result.by_seed]
    print(f"{folder.name:20}{arm:14}", *(f"{value:6.1f}" for value in found), *comparison.notes, flush=True)
    return found


def halved(folder: Path, half: str) -> Split:
    """Split a set, with each type's first real defect as its reference, and every other unseen photo to score."""
    sides = split(checked(find_set(folder)), 1, _SIDE)
    by_type = defaultdict(list)
    for example in sides.holdout.photos:
        by_type[example.defect].append(example)
    photos = [example for of_type in by_type.values() for example in of_type[HALVES.index(half) :: 2]]
    return replace(sides, holdout=replace(sides.holdout, photos=photos))


def _samples_folder() -> Path:
    """Return where the arms' datasets are kept. It changes with the code that draws them."""
    sources = [*sorted(_CORE.rglob("*.py")), Path(arms.__file__)]
    return disk_cache.folder() / f"lift-{fingerprint.fingerprint([file.read_bytes() for file in sources])}"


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
