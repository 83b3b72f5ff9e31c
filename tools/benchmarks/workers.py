"""How much faster two Ray workers make `paste` samples than one does. It needs two idle cores."""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...core.data import manifest, samples
from .loopback import two_nodes

_COMMAND = "import sys; from flawsmith.core.cli import main; sys.exit(main())"
_SIZE = (512, 512)
_GOOD_PHOTOS = 20
_STEADY = 0.8  # the share of the time between the first and the last sample in which no worker has run dry


class _Run(NamedTuple):
    """`seconds` is from the command's start to its exit, and `rate` is the samples a second in mid-job."""

    seconds: float
    rate: float
    digest: str


def _lay_out(folder: Path) -> Path:
    """The sample washers, each several times with other grain, which makes a PNG as slow to write as a camera's."""
    rng = np.random.default_rng(0)
    (folder / "good").mkdir(parents=True)
    good = sorted(samples.GOOD.iterdir())
    sources = {f"good/{number}.png": good[number % len(good)] for number in range(_GOOD_PHOTOS)}
    for name, file in {samples.DEFECT.name: samples.DEFECT, **sources}.items():
        pixels = np.asarray(Image.open(file).resize(_SIZE), np.int16) + rng.integers(-4, 5, (*_SIZE, 3), np.int16)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
    Image.open(samples.MASK).resize(_SIZE, Image.Resampling.NEAREST).save(folder / samples.MASK.name)
    return folder


def _generate(photos: Path, count: int, *flags: str) -> _Run:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        options = [f"--dataset={photos}", f"--out={out}", f"--count={count}", "--method=paste", *flags]
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", _COMMAND, "generate", *options], check=True, stdout=subprocess.DEVNULL, cwd=scratch
        )
        seconds = time.perf_counter() - began
        images = [out / line["image"] for line in manifest.lines(out)]
        times = np.sort([image.stat().st_mtime for image in images])
        times -= times[0]
        steady = times[times <= _STEADY * times[-1]]
        # Workers' samples arrive a share at a time. Fitting the count to the time is not biased by those steps.
        rate, _ = np.polyfit(steady, np.arange(len(steady)), 1)
        hasher = hashlib.sha256()
        for file in (out / manifest.MANIFEST, *images):
            hasher.update(file.read_bytes())
    return _Run(seconds, float(rate), hasher.hexdigest())


def measure(dataset: Path | None, count: int) -> dict[str, object]:
    """Run the same command in one process, on one worker, on two, and on a cluster of two nodes that is already up."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        photos = dataset.resolve() if dataset else _lay_out(Path(scratch))
        runs = {
            "one_process": _generate(photos, count),
            "one_worker": _generate(photos, count, "--workers=1"),
            "two_workers": _generate(photos, count, "--workers=2"),
        }
        with two_nodes() as cluster:
            runs["two_nodes"] = _generate(photos, count, f"--ray={cluster.address}")
    results: dict[str, object] = {
        name: {"seconds": round(run.seconds, 1), "samples_a_second": round(run.rate, 1)} for name, run in runs.items()
    }
    for name in ("two_workers", "two_nodes"):
        for baseline in ("one_worker", "one_process"):
            results[f"{name}_against_{baseline}"] = {
                "with_start_up": round(runs[baseline].seconds / runs[name].seconds, 2),
                "without": round(runs[name].rate / runs[baseline].rate, 2),
            }
    return results | {"same_bytes": len({run.digest for run in runs.values()}) == 1}
