"""Labelled pictures at a detector's working size: generated ones to train on, and real ones to score."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.labels import Label, masks_of
from ..data.masks import union
from ..data.photos import Box, Photo, rgb
from ..data.sets import DefectSet, GoodPhoto, RealDefect, digest
from ..data.split import TRAIN
from ..diffusion.cells import touched
from ..placement.pieces import pieces

MAX_EXAMPLES = 4000  # of each kind of training image: they are held in memory

TypedBox = tuple[str, Box]


class Defect(NamedTuple):
    """One separate defect: its type, its tight box, and its mask on that box."""

    kind: str
    box: Box
    mask: Tensor


@dataclass(frozen=True, eq=False)
class Example:
    """A picture, whose `image` is (3, H, W) bytes, with a mask for each type that it shows. A good photo has none.

    `boxes` are its defects that are labelled only by a box, and the masks have them filled. `digest` is that of the
    photo at its own size. A generated sample has the names of its `reference` and of the photo that it was `drawn_on`.
    """

    name: str
    image: Tensor
    labels: Mapping[str, Tensor] = field(default_factory=dict)
    boxes: Sequence[TypedBox] = ()
    digest: str = ""
    split: str = TRAIN
    reference: str = ""
    drawn_on: str = ""

    @classmethod
    def of(
        cls,
        name: str,
        photo: Photo,
        labels: Mapping[str, Tensor],
        side: int,
        boxes: Sequence[TypedBox] = (),
        **rest: Any,
    ) -> "Example":
        """Scale a photo down if its longer side is over `side`. A type's mask keeps at least one pixel."""
        pixels = rgb(photo.pixels()).permute(2, 0, 1)
        height, width = (max(1, round(whole * min(1, side / max(photo.size)))) for whole in photo.size)
        if photo.size != (height, width):
            pixels = F.interpolate(pixels[None], (height, width), mode="bilinear", antialias=True)[0]
        masks = {kind: _scaled_mask(label, (height, width)) for kind, label in labels.items() if label.any()}
        scaled = [(kind, _scaled_box(box, photo.size, (height, width))) for kind, box in boxes]
        for kind, box in scaled:
            masks.setdefault(kind, torch.zeros(height, width, dtype=torch.bool))[box] = True
        return cls(name, (pixels * 255).round().byte(), masks, scaled, digest(photo.array), **rest)

    @property
    def defect(self) -> str:
        """The first type that it shows, or nothing for a good photo."""
        return next(iter(self.labels), "")

    @property
    def label(self) -> Tensor:
        """Every defect, whatever its type."""
        return union(self.labels.values()) if self.labels else torch.zeros(self.image.shape[1:], dtype=torch.bool)

    @cached_property
    def defects(self) -> list[Defect]:
        """Its separate defects: each box, and each piece of what the masks mark outside the boxes."""
        found = [Defect(kind, box, self.labels[kind][box]) for kind, box in self.boxes]
        for kind, label in self.labels.items():
            outlined = label.clone()
            for box in (box for box_kind, box in self.boxes if box_kind == kind):
                outlined[box] = False
            if outlined.any():
                found += [Defect(kind, *piece) for piece in pieces(outlined)]
        return found

    def boxed(self) -> "Example":
        """Return the example as a detector of boxes sees it, with each defect's box filled."""
        labels = {kind: torch.zeros_like(label) for kind, label in self.labels.items()}
        for kind, box, _ in self.defects:
            labels[kind][box] = True
        return replace(self, labels=labels, boxes=[(kind, box) for kind, box, _ in self.defects])

    def without(self, kinds: Collection[str]) -> "Example":
        """Return the example with no label of these types."""
        if not any(kind in kinds for kind in self.labels):
            return self
        labels = {kind: label for kind, label in self.labels.items() if kind not in kinds}
        return replace(self, labels=labels, boxes=[(kind, box) for kind, box in self.boxes if kind in labels])

    def photo(self) -> Photo:
        """Return the picture, for drawing."""
        return Photo(self.image.permute(1, 2, 0).numpy())


def _scaled_mask(label: Tensor, size: tuple[int, int]) -> Tensor:
    small = F.adaptive_avg_pool2d(label[None].float(), size)[0] >= 0.5
    return small if small.any() else touched(label, size)


def _scaled_box(box: Box, before: tuple[int, int], after: tuple[int, int]) -> Box:
    """Return every pixel of the smaller photo that the box touches."""
    rows, columns = (
        slice(span.start * new // old, math.ceil(span.stop * new / old))
        for span, old, new in zip(box, before, after, strict=True)
    )
    return rows, columns


def flawed(inputs: DefectSet, side: int) -> list[Example]:
    """Read the defects' photos in a checked set. Each has the labels of all the set's types."""
    by_photo: dict[str, list[tuple[str, RealDefect]]] = defaultdict(list)
    for kind, found in inputs.defects.items():
        for defect in found:
            by_photo[defect.photo_digest or defect.name].append((kind, defect))
    return [_with_labels(on_photo, side) for on_photo in subset(list(by_photo.values()))]


def _with_labels(on_photo: Sequence[tuple[str, RealDefect]], side: int) -> Example:
    labels: dict[str, Tensor] = {}
    boxes: list[TypedBox] = []
    for kind, defect in on_photo:
        photo, mask = defect.read()
        labels[kind] = mask | labels.get(kind, False)
        boxes += [(kind, box) for box in defect.boxes if (kind, box) not in boxes]
    _, first = on_photo[0]
    return Example.of(first.name, photo, labels, side, boxes)


def good(inputs: DefectSet, side: int) -> list[Example]:
    """Read a set's good photos."""
    return [drawn_on(photo, side) for photo in subset(inputs.good)]


def drawn_on(photo: GoodPhoto, side: int) -> Example:
    """Read a photo that samples are drawn on. It has labels if its set has no good photos."""
    return Example.of(photo.name, photo.read(), masks_of(photo.labels), side, boxes_of(photo.labels))


def boxes_of(labels: Iterable[Label]) -> list[TypedBox]:
    """Return the boxes of those labels that are only a box."""
    return [(label.kind, label.box) for label in labels if label.is_box]


def ignoring(examples: Iterable[Example], kinds: Collection[str]) -> list[Example]:
    """Drop the labels of these types. A photo that shows no other type goes too, since it is not of a good part."""
    return [example.without(kinds) for example in examples if not example.labels or example.labels.keys() - kinds]


def subset[Item](items: Sequence[Item], most: int = MAX_EXAMPLES) -> list[Item]:
    """Keep up to `most` of the items, chosen at random but always the same, in their order."""
    order = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))[:most]
    return [items[number] for number in sorted(order.tolist())]
