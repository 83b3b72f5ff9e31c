"""Times `paste` from start to files on one core: by command, API and nodes, at three sizes, and on a large export.

No model runs, so these are also the costs that every other method has outside its model.
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from ...core import api
from ...core.comfy import stock
from ...core.data import manifest
from ...nodes import GenerateDataset, LoadDefectSet
from . import paste_sets


class Size(NamedTuple):
    """A size of photo, how many good ones there are and of what type, and how many samples the command makes."""

    pixels: int
    photos: int
    suffix: str
    samples: int


SIZES = {
    "512": Size(512**2, 20, ".png", 400),
    "1024": Size(1024**2, 20, ".png", 160),
    "20mp": Size(20 * 10**6, 3, ".jpg", 16),
}
_SHORTER = 4  # the API, the nodes and the peer make this many times fewer samples
_COMMAND = "import sys; from flawsmith.core.cli import main; sys.exit(main())"
_IMPORT = """
import time
from flawsmith.core.comfy.start import start
start(cpu=True)
import comfy_api.latest, comfy_extras.nodes_mask, nodes
began = time.process_time()
import flawsmith.nodes
print(time.process_time() - began)
"""

Figures = dict[str, float]


def _command(*arguments: str) -> Figures:
    """Run the `flawsmith` command, and return the most memory that it was seen to hold."""
    command = [sys.executable, "-P", "-c", _COMMAND, *arguments]
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"peak_mb": peak // 2**20}


def _by_command(photos: Path, out: Path, count: int) -> Figures:
    options = f"--dataset={photos}", f"--out={out}", f"--count={count}"
    return _command("generate", "--method=paste", "--format=yolo", *options)


def _by_api(photos: Path, out: Path, count: int) -> None:
    api.generate(dataset=photos, out=out, count=count, method="paste", format="yolo")


def _executed(node: Any, **inputs: Any) -> Any:
    """Run a node with its widgets' defaults for whatever is not given, and return its first output."""
    defaults = {item.id: getattr(item, "default", None) for item in node.define_schema().inputs}
    return node.execute(**defaults | inputs).args[0]


@torch.inference_mode()
def _by_nodes(photos: Path, out: Path, count: int) -> None:
    defect_set = _executed(LoadDefectSet, folder=photos.name)
    _executed(GenerateDataset, defect_set=defect_set, method="paste", count=count, format="yolo", folder=out.name)


def _timed(run: Callable[[], Figures | None]) -> Figures:
    """Return the wall and processor seconds that something takes, with any figures of its own."""
    began, before = time.perf_counter(), sum(os.times()[:4])
    own = run() or {}
    return {"seconds": time.perf_counter() - began, "processor_s": sum(os.times()[:4]) - before, **own}


def _job(generate: Callable[[Path, Path, int], Figures | None], photos: Path, out: Path, count: int) -> Figures:
    """Time one job. "a_second" counts all of it, and "a_second_mid_job" only from its second sample to its last."""
    began = time.time()
    figures = _timed(partial(generate, photos, out, count))
    if (out / manifest.MANIFEST).exists():
        images = [out / line["image"] for line in manifest.lines(out)]
    else:
        images = list((out / "images").iterdir())
    times = sorted(image.stat().st_mtime for image in images)
    shutil.rmtree(out)
    figures |= {"samples": len(times), "first_sample_s": times[0] - began, "a_second": len(times) / figures["seconds"]}
    if len(times) > 2:
        figures["a_second_mid_job"] = (len(times) - 2) / (times[-1] - times[1])
    return figures


def _figures(
    root: Path, dataset: Path | None, sizes: Sequence[str], share: float, export_photos: int
) -> Iterator[tuple[str, Figures]]:
    ways: dict[str, Callable[[Path, Path, int], Figures | None]] = {"api": _by_api, "nodes": _by_nodes}
    if find_spec("ultralytics"):
        os.environ |= {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(root)}  # or else it goes online as it is imported
        from . import paste_peer

        ways["ultralytics"] = paste_peer.generate
    else:
        print("Install ultralytics to time its copy-paste too.")
    out = root / "out"
    for name in sizes:
        size = SIZES[name]
        photos = paste_sets.resized(dataset, root / name, size.pixels, size.photos, size.suffix)
        count = math.ceil(share * size.samples)
        yield f"{name}_command", _job(_by_command, photos, out, count)
        for way, generate in ways.items():
            yield f"{name}_{way}", _job(generate, photos, out, math.ceil(count / _SHORTER))
    if export_photos:
        export = paste_sets.large_export(root / "export", export_photos)
        yield "export_preview", _timed(partial(_command, "preview", f"--dataset={export}", f"--out={root / 'seen'}"))
        yield "export_command", _job(_by_command, export, out, 1)
    found = subprocess.run([sys.executable, "-c", _IMPORT], capture_output=True, check=True, cwd=root)
    yield "import_in_comfyui", {"processor_s": float(found.stdout)}


def measure(dataset: Path | None, sizes: Sequence[str], share: float, export_photos: int) -> dict[str, Figures]:
    """Print each figure as it comes, and return them all. `share` scales the number of samples in each job."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # a user's second run finds the pack compiled
    torch.set_num_threads(1)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        stock.work_in(Path(scratch))
        _command("--help")
        for name, figures in _figures(Path(scratch), dataset, sizes, share, export_photos):
            results[name] = {key: round(value, 2) for key, value in figures.items()}
            print(name, results[name], flush=True)
    return results
