"""Defect types to measure on: drawn ones, or a user's own photos."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from ...core.data import memory, samples
from ...core.data.folders import good_photos, one_defect
from ...core.data.photos import Photo
from ...core.data.sets import DefectSet, GoodPhoto, RealDefect
from ...core.methods.interface import Method
from ...core.pipeline.job import Job, JobSettings
from ...core.placement.plans import Plan, Try
from ..training import washers
from ..training.defects import Defect
from ..training.surfaces import Array, Surface

_SIDE = 192
_FLAWED = 5


@dataclass(frozen=True)
class Case:
    """Photos of one defect type with their masks, of which only the first is learned from, and good photos."""

    defect: str
    object: str
    flawed: list[RealDefect]
    good: list[GoodPhoto]

    def job(self, method: Method[Any], seed: int = 0) -> Job:
        inputs = DefectSet({self.defect: self.flawed[:1]}, self.good)
        return Job(inputs, method, JobSettings(object=self.object, seed=seed))

    def plans(self, job: Job, count: int) -> Iterator[Plan]:
        """The first tries at the job's first samples."""
        planner = job.planner()
        return (planner.plan(Try(self.defect, index)) for index in range(count))


def from_files(defect: str, object: str, photos: Sequence[Path], masks: Sequence[Path], good: Path) -> Case:
    return Case(defect, object, [one_defect(*files) for files in zip(photos, masks, strict=True)], good_photos(good))


def drawn() -> list[Case]:
    """The sample washer's rust, and three types from the sandbox model's own training distribution."""
    rng = np.random.default_rng(0)
    rust = from_files("rust", "washer", [samples.DEFECT], [samples.MASK], samples.GOOD)
    rust.flawed.extend(_real(washers.rusty(rng, (270, 130), turn) for turn in range(1, _FLAWED)))
    return [
        rust,
        _drawn(rng, "stain", "wood", np.array([(0.62, 0.45, 0.28), (0.15, 0.25, 0.65)])),
        _drawn(rng, "hole", "ceramic", np.array([(0.55, 0.6, 0.55), (0.1, 0.1, 0.1), (0.85, 0.85, 0.8)])),
        _drawn(rng, "scratch", "plastic", np.array([(0.2, 0.25, 0.4), (0.8, 0.8, 0.85)])),
    ]


def _drawn(rng: Generator, kind: str, material: str, colours: Array) -> Case:
    """`colours` are the surface's, the defect's and perhaps its rim's."""
    base, core = colours[:2]
    rim = colours[2] if len(colours) > 2 else None
    surface = replace(Surface.random(rng), name=material, base=base, tint=0.03 * base, backdrop=None)
    defect = Defect(kind, core, 0.7 * core, rim, 4, 3, opacity=1, softness=1.5, slack=0, radius=15, width=4)
    flawed = _real(defect.draw(rng, surface.draw(rng, _SIDE)[0]) for _ in range(_FLAWED))
    good = [torch.from_numpy(surface.draw(rng, _SIDE)[0]) for _ in range(4)]
    return Case(kind, material, flawed, memory.good_photos(good, Photo.of))


def _real(pictures: Iterable[tuple[Array, NDArray[np.bool_]]]) -> list[RealDefect]:
    images, labels = zip(*pictures, strict=True)
    return memory.real_defects(map(torch.from_numpy, images), map(torch.from_numpy, labels), Photo.of)
