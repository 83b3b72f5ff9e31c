"""What a sample costs in a whole job of `generate` with O2MAG, in plain images at SD 1.5's size.

The job runs two steps on a miniature model, whose calls are counted and priced in FLOPs.
At full size it runs every step on random weights, and is timed as well.
Neither model draws defects, so the check is off and no try is rejected. AGO is left out: it is paid once a reference.
"""

import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from ...core.api import generate
from ...core.comfy import checkpoints, miniature, stock
from ...core.comfy.model import Checkpoint
from ...core.comfy.start import has_gpu
from ...core.data import folders
from ...core.diffusion.schedule import MIN_STEPS
from ...core.errors import InputError
from ...core.methods.o2mag.config import PRESETS, O2MAGConfig
from ...core.methods.o2mag.equations.ddim import skipped_steps
from . import operations
from .full_size import random_weights


@dataclass(frozen=True)
class Size:
    """A job of about so many `samples` in all, on up to so many good `photos`. No `types` means all of them."""

    samples: int
    photos: int
    types: Sequence[str]
    per_window: int


def _sampled_steps(config: O2MAGConfig, steps: int) -> int:
    return steps - skipped_steps(steps, config.cut_paste_start)


def _arguments(dataset: Path, size: Size, scratch: Path) -> dict[str, Any]:
    """The arguments of `generate` that name the job's photos, and its size."""
    found = folders.find_set(dataset, types=size.types)
    arguments = {"dataset": dataset, "types": size.types, "count": math.ceil(size.samples / len(found.defects))}
    if len(found.good) > size.photos:
        files = [photo.file for photo in found.good if photo.file and not photo.labels][: size.photos]
        if len(files) < size.photos:
            raise InputError(
                f"{dataset} has few photos without defects. To draw on all, give --photos {len(found.good)}."
            )
        arguments["good"] = good = scratch / "good"
        good.mkdir()
        for number, file in enumerate(files):
            shutil.copy(file, good / f"{number}{file.suffix}")
    return arguments | {"per_window": size.per_window}


def run(checkpoint: Checkpoint, dataset: Path, size: Size, preset: str, steps: int) -> tuple[operations.Counts, float]:
    """Return a sample's share of the operations, scaled up to all of the preset's steps, and of the seconds."""
    with TemporaryDirectory() as scratch:
        arguments = _arguments(dataset, size, Path(scratch))
        settings: dict[str, Any] = {"preset": preset, "steps": steps, "ago_steps": 0, "check": False}
        # `generate` takes a checkpoint's name, and neither of these models has one.
        with patch.object(checkpoints, "load", return_value=checkpoint), operations.counting(checkpoint) as counts:
            began = time.perf_counter()
            made = generate(out=Path(scratch, "out"), method="o2mag", cpu=not has_gpu(), **arguments, **settings).made
            seconds = time.perf_counter() - began
    config = PRESETS[preset]
    scale = _sampled_steps(config, config.steps) / _sampled_steps(config, steps)
    scaled = {kind: count * (scale if kind in operations.UNET_KINDS else 1) / made for kind, count in counts.items()}
    return scaled, seconds / made


def _plain_seconds(checkpoint: Checkpoint) -> float:
    """The least of three times, of which the first warms up. The image is back in main memory when each ends."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        stock.plain_image(checkpoint, O2MAGConfig().steps, fused=True)
        times.append(time.perf_counter() - began)
    return min(times)


def _rounded(values: operations.Counts) -> operations.Counts:
    return {name: round(value, 3) for name, value in values.items()}


@torch.inference_mode()
def measure(dataset: Path, size: Size, presets: Sequence[str], *, full_size: bool) -> dict[str, object]:
    """`PRESET_job` is a ratio of times at full size, and otherwise of FLOPs. `PRESET_job_flops` is always of FLOPs."""
    if full_size and not has_gpu():
        raise InputError("At full size the job would take days on a CPU. Leave out --full-size to count it.")
    checkpoint = stock.checkpoint_from(random_weights()) if full_size else miniature.load()
    plain_seconds = _plain_seconds(checkpoint) if full_size else None
    results: dict[str, object] = {"plain_fused_seconds": plain_seconds}
    for preset in presets:
        config = PRESETS[preset]
        counts, seconds = run(checkpoint, dataset, size, preset, config.steps if full_size else MIN_STEPS)
        costs = operations.in_plain_images(counts, operations.flops_of_each(config))
        cost = sum(costs.values())
        results |= {
            f"{preset}_job": round(seconds / plain_seconds if plain_seconds else cost, 3),
            f"{preset}_job_flops": round(cost, 3),
            preset: {"operations": _rounded(counts), "plain_images": _rounded(costs), "seconds": round(seconds, 3)},
        }
    return results | {"model": "full size" if full_size else "miniature", "device": str(checkpoint.model.load_device)}
