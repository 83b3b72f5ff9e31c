"""Labelled pictures at a detector's working size: generated ones to train on, and real ones to score."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import manifest
from ..data.masks import read_mask
from ..data.photos import Photo, read_photo, rgb
from ..data.sets import DefectSet
from ..data.split import TRAIN
from ..diffusion.cells import touched
from ..errors import InputError

MAX_EXAMPLES = 4000  # of defects, and of good photos: they are held in memory

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Example:
    """`image` is (3, H, W) bytes. A good photo has no `defect`, and an empty label."""

    name: str
    defect: str
    image: Tensor
    label: Tensor
    split: str = TRAIN
    reference: str = ""

    @classmethod
    def of(cls, name: str, defect: str, photo: Photo, label: Tensor | None, side: int, **rest: str) -> "Example":
        """Scaled down, if its longer side is over `side`. A defect keeps at least a pixel."""
        pixels = rgb(photo.pixels()).permute(2, 0, 1)
        size = [max(1, round(whole * min(1, side / max(photo.size)))) for whole in photo.size]
        if list(photo.size) != size:
            pixels = F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]
        small = torch.zeros(size, dtype=torch.bool)
        if label is not None:
            small = F.adaptive_avg_pool2d(label[None].float(), (size[0], size[1]))[0] >= 0.5
            small = small if small.any() else touched(label, size)
        return cls(name, defect, (pixels * 255).round().byte(), small, **rest)


@dataclass(frozen=True)
class Generated:
    """A dataset's examples, and what it was made from, which must never be scored."""

    examples: list[Example]
    digests: Collection[str]
    names: Collection[str]  # of references, where the dataset has no digests of them


def generated(folder: Path, side: int) -> Generated:
    lines, settings = list(manifest.lines(folder)), manifest.settings(folder) or {}
    if not lines:
        raise InputError(f"{folder} holds no generated samples. Give the folder that has {manifest.MANIFEST} in it.")
    examples = []
    for line in _spread(lines):
        photo = read_photo(manifest.inside(folder, line["image"]))
        label = read_mask(manifest.inside(folder, line["mask"]), photo)
        rest = {"split": line.get("split", TRAIN), "reference": line.get("reference", "")}
        examples.append(Example.of(line["image"], line["defect"], photo, label, side, **rest))
    for good in _spread(settings.get("good", [])):
        photo = read_photo(manifest.inside(folder, good["image"]))
        examples.append(Example.of(good["image"], "", photo, None, side, split=good["split"]))
    references = [Path(real["image"]).stem for found in settings.get("defects", {}).values() for real in found]
    digests = {*references, *(good["digest"] for good in settings.get("good", []))}
    return Generated(examples, digests, () if settings else {line["reference"] for line in lines})


def real(inputs: DefectSet, side: int, digests: Collection[str], names: Collection[str] = ()) -> list[Example]:
    """The photos of a checked set, less those with these digests or names. One photo's masks make one label."""
    marks = defaultdict(list)
    for kind, found in inputs.defects.items():
        for defect in found:
            if defect.photo_digest not in digests and Path(defect.name).name not in names:
                marks[defect.photo_digest].append((kind, defect))
    examples = []
    for found_on_photo in marks.values():
        (kind, first), read = found_on_photo[0], [defect.read() for _, defect in found_on_photo]
        examples.append(Example.of(first.name, kind, read[0][0], torch.stack([mask for _, mask in read]).any(0), side))
    if not examples:
        raise InputError(
            "Every real defect was a reference for this dataset, so none is left to score. "
            "Give other photos, or generate from fewer references."
        )
    unseen = [photo for photo in inputs.good if photo.digest not in digests]
    return examples + [Example.of(photo.name, "", photo.read(), None, side) for photo in _spread(unseen)]


def _spread(items: Sequence[Item]) -> list[Item]:
    order = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))[:MAX_EXAMPLES]
    return [items[number] for number in sorted(order.tolist())]
