"""Time and memory outside the model: a job's stages at three photo sizes, start-up, and a long job beside a short."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from ...core.comfy import sandbox, stock
from ...core.compositing.cutout import Cutout
from ...core.compositing.verdict import ReferenceCheck
from ...core.data import samples
from ...core.data.encoding import SampleEncoder
from ...core.data.writer import DatasetWriter
from ...core.methods.driftremover.generator import DriftRemoverGenerator
from ...core.methods.o2mag.generator import O2MAGGenerator
from ...core.methods.paste.generator import PasteGenerator
from ...core.placement.planner import Planner
from ...nodes import GenerateDataset, LoadDefectSet

SIZES = {"512 px": (512, 512), "1024 px": (1024, 1024), "20 MP": (4480, 4480)}
JOBS = [  # size, method, and the samples in a shorter and a longer job
    ("512 px", "o2mag", 24, 64),
    ("1024 px", "o2mag", 24, 64),
    ("20 MP", "o2mag", 2, 10),
    ("1024 px", "driftremover", 4, 10),
    ("512 px", "paste", 24, 64),
    ("1024 px", "paste", 24, 64),
    ("20 MP", "paste", 2, 10),
]
_STAGES = [
    ("placing", Planner, "plan"),
    ("cutting out", O2MAGGenerator, "cutout"),
    ("cutting out", DriftRemoverGenerator, "cutout"),
    ("cutting out", Cutout, "model_input"),
    ("pasting", Cutout, "blend"),
    ("pasting", PasteGenerator, "draw"),
    ("checking", ReferenceCheck, "of_try"),
    ("saving", SampleEncoder, "encode"),
    ("saving", DatasetWriter, "add"),
    ("exporting", DatasetWriter, "close"),
]
_COMMAND = "import sys; from flawsmith.core.cli import main; sys.exit(main())"
_IMPORT = """
import time
from flawsmith.core.comfy.start import start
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


def _through_the_nodes(photos: str, method: str, count: int) -> dict[str, float]:
    """Processor seconds in each stage of a job. "all" is the whole of it less the UNet and the VAE."""
    model, clip, vae = sandbox.load(inpainting=method == "driftremover")
    seconds = defaultdict[str, float](float)

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            began = time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                seconds[stage] += time.thread_time() - began

        return run

    networks = [("model", one, "forward") for one in (model.model.diffusion_model, *vae.first_stage_model.children())]
    widgets = GenerateDataset.define_schema().inputs
    settings: dict[str, Any] = {item.id: getattr(item, "default", None) for item in widgets}
    settings |= {"model": model, "clip": clip, "vae": vae, "method": method, "count": count, "token_steps": 0}
    settings |= {"format": "yolo", "folder": f"{photos} {method} {count}"}
    with ExitStack() as stack:
        for stage, owner, name in (*_STAGES, *networks, ("model", torch.autograd, "grad")):
            stack.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        began = time.process_time()
        defect_set = timed("loading", LoadDefectSet.execute)(photos, "", "rust", "", 0).args[0]
        GenerateDataset.execute(**settings | {"defect_set": defect_set})
    return {"all": time.process_time() - began - seconds.pop("model", 0), **seconds}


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

    def note(name: str, value: object) -> None:
        results[name] = value
        print(name, value, flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        photos = {name: _lay_out(root / name, size) for name, size in SIZES.items()}
        commands = [("512 px", 10), ("512 px", long), ("20 MP", 10)] if long else []
        for size, count in commands:
            note(f"command, {size}, {count}", _through_the_command(photos[size], root / f"{size} {count}", count))
        stock.work_in(root)
        torch.set_num_threads(1)
        _through_the_nodes("512 px", "o2mag", 1)
        for size, method, few, many in JOBS:
            short, full = (_through_the_nodes(size, method, count) for count in (few, many))
            each = {stage: (full[stage] - short[stage]) / (many - few) for stage in full}
            once = {stage: round(short[stage] - few * each[stage], 1) for stage in full}
            milliseconds = {stage: round(1000 * value) for stage, value in each.items()}
            note(f"nodes, {size}, {method}", {"ms_a_sample": milliseconds, "s_a_job": once})
        found = subprocess.run([sys.executable, "-c", _IMPORT], capture_output=True, check=True, cwd=root)
    return {**results, "import_s": round(float(found.stdout), 2)}
