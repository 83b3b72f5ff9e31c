"""Labelled pictures at a detector's working size: generated ones to train on, and real ones to score."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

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
    """A labelled picture, whose `image` is (3, H, W) bytes. A good photo has no `defect`, and an empty label.

    The label of a `mixed` one also covers other types than its `defect`, so it is no example of that type.
    """

    name: str
    defect: str
    image: Tensor
    label: Tensor
    split: str = TRAIN
    reference: str = ""
    mixed: bool = False

    @classmethod
    def of(cls, name: str, defect: str, photo: Photo, label: Tensor | None, side: int, **rest: Any) -> "Example":
        """Scale a photo down if its longer side is over `side`. A defect keeps at least one pixel."""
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
    """A dataset's examples, and the digests of the photos that it was made from, which must never be scored.

    `examples` are its samples and good photos. `references` are its real images, which are only for training.
    """

    examples: list[Example]
    digests: Collection[str]
    references: list[Example]

    def sides(self) -> tuple[list[Example], list[Example]]:
        """Return the examples to train on, and those that set the threshold."""
        training = [example for example in self.examples if example.split == TRAIN]
        if not any(example.defect for example in training):  # as in MVTec's layout
            return [*self.examples, *self.references], []
        validation = [example for example in self.examples if example.split != TRAIN]
        return [*training, *self.references], validation

    def of_one_type(self) -> list[Example]:
        """Return the generated samples that show what their type looks like, and no other."""
        return [example for example in self.examples if example.defect and not example.mixed]


def generated(folder: Path, side: int) -> Generated:
    """Read a generated dataset of any format."""
    lines = list(manifest.lines(folder))
    if not lines:
        raise InputError(f"{folder} holds no generated samples. Give the folder that has {manifest.MANIFEST} in it.")
    settings = manifest.settings(folder)
    if settings is None:
        raise InputError(f"{folder} lacks {manifest.SETTINGS}, which says what it was made from. Restore that file.")
    examples = [_listed(folder, line, side) for line in _subset(lines)]
    # The real images are thinned out as much as the samples, so that they keep their share.
    real_lines = list(manifest.lines(folder, manifest.REAL))
    most_real = min(math.ceil(len(real_lines) * len(examples) / len(lines)), MAX_EXAMPLES)
    real_images = [_listed(folder, line, side) for line in _subset(real_lines, most_real)]
    for good in _subset(settings["good"]):
        photo = read_photo(manifest.inside(folder, good["image"]))
        examples.append(Example.of(good["image"], "", photo, None, side, split=good["split"]))
    references = [Path(real["image"]).stem for found in settings["defects"].values() for real in found]
    digests = {*references, *(good["digest"] for good in settings["good"])}
    return Generated(examples, digests, real_images)


def _listed(folder: Path, line: manifest.Line, side: int) -> Example:
    """Read the image that a line of the manifest, or of the list of real images, describes."""
    photo = read_photo(manifest.inside(folder, line["image"]))
    label = read_mask(manifest.inside(folder, line["mask"]), photo)
    rest = {"split": line["split"], "reference": line.get("reference", ""), "mixed": "masks" in line}
    return Example.of(line["image"], line["defect"], photo, label, side, **rest)


def real(inputs: DefectSet, side: int, digests: Collection[str]) -> list[Example]:
    """Read the photos of a checked set, less those with these digests. All masks of one photo make one label."""
    marks = defaultdict(list)
    for kind, found in inputs.defects.items():
        for defect in found:
            if defect.photo_digest not in digests:
                marks[defect.photo_digest].append((kind, defect))
    examples = []
    for found_on_photo in marks.values():
        kind, first = found_on_photo[0]
        photos, masks = zip(*(defect.read() for _, defect in found_on_photo), strict=True)
        examples.append(Example.of(first.name, kind, photos[0], torch.stack(masks).any(0), side))
    if not examples:
        raise InputError(
            "Every real defect was a reference for this dataset, so none is left to score. "
            "Give other photos, or generate from fewer references."
        )
    unseen = [photo for photo in inputs.good if photo.digest not in digests]
    return examples + [Example.of(photo.name, "", photo.read(), None, side) for photo in _subset(unseen)]


def _subset(items: Sequence[Item], most: int | None = None) -> list[Item]:
    """Keep up to `most` of the items, or `MAX_EXAMPLES`, chosen at random but always the same, in their order."""
    order = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))[: most or MAX_EXAMPLES]
    return [items[number] for number in sorted(order.tolist())]
