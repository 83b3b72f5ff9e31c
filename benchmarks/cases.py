"""Defect types to measure on: drawn ones, or a user's own photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from ..dataset import samples
from ..dataset.masks import read_mask
from ..dataset.photos import list_photos, read_photo, rgb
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
    flawed: list[tuple[Tensor, Tensor]]
    good: list[Tensor]


def from_files(defect: str, thing: str, photos: Sequence[Path], masks: Sequence[Path], good: Path) -> Case:
    images = [rgb(read_photo(file).pixels) for file in photos]
    flawed = [(image, read_mask(mask, image.shape[:2])) for image, mask in zip(images, masks, strict=True)]
    return Case(defect, thing, flawed, [rgb(read_photo(file).pixels) for file in list_photos(good)])


def drawn() -> list[Case]:
    """The sample washer's rust, and three types from the sandbox model's own training distribution."""
    rng = np.random.default_rng(0)
    rust = from_files("rust", "washer", [samples.DEFECT], [samples.MASK], samples.GOOD)
    rust.flawed.extend(_tensors(*washers.rusty(rng, (270, 130), turn)) for turn in range(1, _FLAWED))
    return [
        rust,
        _drawn(rng, "stain", "wood", np.array([(0.62, 0.45, 0.28), (0.15, 0.25, 0.65)])),
        _drawn(rng, "hole", "ceramic", np.array([(0.55, 0.6, 0.55), (0.1, 0.1, 0.1), (0.85, 0.85, 0.8)])),
        _drawn(rng, "scratch", "plastic", np.array([(0.2, 0.25, 0.4), (0.8, 0.8, 0.85)])),
    ]


def _drawn(rng: Generator, kind: str, material: str, colours: Array) -> Case:
    """`colours` are the surface's, the defect's and perhaps its rim's."""
    base, core, rim = (colours[0], colours[1], colours[2] if len(colours) > 2 else None)
    surface = replace(Surface.random(rng), name=material, base=base, tint=0.03 * base, backdrop=None)
    defect = Defect(kind, core, 0.7 * core, rim, 4, 3, opacity=1, softness=1.5, slack=0, radius=15, width=4)
    flawed = [_tensors(*defect.draw(rng, surface.draw(rng, _SIDE)[0])) for _ in range(_FLAWED)]
    return Case(kind, material, flawed, [torch.from_numpy(surface.draw(rng, _SIDE)[0]).float() for _ in range(4)])


def _tensors(image: Array, label: NDArray[np.bool_]) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(image).float().clamp(0, 1), torch.from_numpy(label)
