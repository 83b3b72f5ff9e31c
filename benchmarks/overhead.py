"""Time and memory outside the model: a job's stages at three photo sizes, start-up, and a long job beside a short."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ..dataset import samples
from ..dataset.folders import find_set
from ..dataset.sets import checked
from ..dataset.writer import DatasetWriter, Export
from ..host import sandbox
from ..host.model import Checkpoint
from ..methods.settings import PRESETS
from ..synthesis.generation import generate
from ..synthesis.job import Job

SIZES = {"512 px": (512, 512), "1024 px": (1024, 1024), "20 MP": (4480, 4480)}
_COMMAND = "import sys; from flawsmith.cli import main; sys.exit(main())"
_IMPORT = """
import time
from flawsmith.host.start import start
start(cpu=True)
import comfy_api.latest, comfy_extras.nodes_mask, nodes
began = time.perf_counter()
import flawsmith.nodes
print(time.perf_counter() - began)
"""


def _lay_out(folder: Path, size: tuple[int, int]) -> Path:
    """The sample washers at another size, as JPEGs with a camera's grain, which makes a PNG slow to write."""
    rng = np.random.default_rng(0)
    (folder / "good").mkdir(parents=True)
    for file in (samples.DEFECT, *samples.GOOD.iterdir()):
        pixels = np.asarray(Image.open(file).resize(size), np.int16) + rng.integers(-4, 5, (*size, 3), np.int16)
        target = folder / file.relative_to(samples.FOLDER).with_suffix(".jpg")
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(target, quality=95)
    Image.open(samples.MASK).resize(size, Image.Resampling.NEAREST).save(folder / samples.MASK.name)
    return folder


def _outside_the_model(checkpoint: Checkpoint, photos: Path, out: Path, count: int) -> float:
    """Seconds for a job of the fast preset, less those inside the UNet and the VAE."""
    inside = [0.0]
    networks = checkpoint.model.model.diffusion_model, *checkpoint.vae.first_stage_model.children()
    hooks = [one.register_forward_pre_hook(lambda *_: inside.append(-time.perf_counter())) for one in networks]
    hooks += [
        one.register_forward_hook(lambda *_: inside.append(time.perf_counter()), always_call=True) for one in networks
    ]
    began = time.perf_counter()
    writer = DatasetWriter(out, checked(find_set(photos)), Export("yolo"), "part")
    generate(checkpoint, "sandbox", writer, Job(settings=PRESETS["fast"]), range(count))
    seconds = time.perf_counter() - began - sum(inside)
    for hook in hooks:
        hook.remove()
    return seconds


def _through_the_command(photos: Path, out: Path, count: int) -> dict[str, float]:
    options = [f"--dataset={photos}", f"--out={out}", f"--count={count}", "--checkpoint=sandbox", "--preset=fast"]
    began = time.perf_counter()
    command = [sys.executable, "-c", _COMMAND, "generate", "--format=coco", *options]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=photos).pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return {"seconds": round(time.perf_counter() - began, 1), "peak_mb": round(usage.ru_maxrss / 1024)}


@torch.inference_mode()
def measure(long: int) -> dict[str, object]:
    """A sample's cost is the difference between a longer job and a shorter, which leaves out what each pays once."""
    results: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        photos = {name: _lay_out(root / name, size) for name, size in SIZES.items()}
        for count in (10, long) if long else ():
            results[f"command, {count} samples"] = _through_the_command(photos["512 px"], root / f"long {count}", count)
        checkpoint = sandbox.load()
        for name, (few, many) in zip(SIZES, ((24, 64), (24, 64), (2, 6)), strict=True):
            short, full = (_outside_the_model(checkpoint, photos[name], root / f"{name} {n}", n) for n in (few, many))
            each = (full - short) / (many - few)
            results[name] = {"ms_a_sample": round(1000 * each), "s_a_job": round(short - few * each, 1)}
            print(name, results[name], flush=True)
        found = subprocess.run([sys.executable, "-c", _IMPORT], capture_output=True, check=True, cwd=root)
    return {**results, "import_s": round(float(found.stdout), 2)}
