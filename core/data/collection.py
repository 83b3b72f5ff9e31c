"""A collection is a user's own dataset as it was read: each photo with its side and its labels, and the classes."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from .labels import Label, labels_of
from .masks import EmptyMaskError, union
from .photos import Photo
from .sets import GoodPhoto, RealDefect, digest
from .split import TRAIN

MASKS, YOLO, COCO, VOC = "masks", "yolo", "coco", "voc"


class DefectClass(NamedTuple):
    """A class with its number in YOLO's files and its category in COCO's.

    `number` is None for a category that only groups the others, as Roboflow's first does.
    """

    name: str
    number: int | None
    category: int
    supercategory: str = ""


def numbered_classes(names: Sequence[str]) -> list[DefectClass]:
    """Number classes in their order: from 0 for YOLO, and from 1 for COCO."""
    return [DefectClass(name, number, number + 1) for number, name in enumerate(names)]


@dataclass(frozen=True, eq=False)
class OwnPhoto:
    """One of the user's photos. It is labelled by the `given` labels of `label_file`, by `masks`, or as good.

    `good_place` is the folder or the name that calls it good, if more than its lack of labels does.
    """

    name: str
    file: Path | None
    read: Callable[[], Photo]
    side: str = TRAIN
    given: Sequence[Label] = ()
    label_file: str = ""
    masks: Mapping[str, Sequence[RealDefect]] = field(default_factory=dict)
    good_place: str = ""

    @property
    def is_good(self) -> bool:
        return not self.given and not self.masks

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys([*self.masks, *(label.kind for label in self.given)]))

    @cached_property
    def labels(self) -> Sequence[Label]:
        """A label for each of its defects."""
        masks = {kind: union(real.read()[1] for real in found) for kind, found in self.masks.items()}
        return [*self.given, *labels_of(masks)]

    @property
    def length(self) -> int:
        """The size of its file in bytes, which copies share."""
        return self.file.stat().st_size if self.file else 0

    @cached_property
    def digest(self) -> str:
        """A hash of its file, which is quicker to take than one of its pixels."""
        return hashlib.sha256(self.file.read_bytes()).hexdigest() if self.file else digest(self.read().array)

    def on_side(self, side: str) -> "OwnPhoto":
        return self if side == self.side else replace(self, side=side)

    def defects(self, kind: str) -> list[RealDefect]:
        """Its real defects of one type."""
        if kind in self.masks:
            return [replace(real, held_out=self.side != TRAIN, file=self.file) for real in self.masks[kind]]
        real = labelled_defect(self.name, self.label_file, self.read, self.given, kind)
        return [replace(real, held_out=self.side != TRAIN, file=self.file)]

    def to_draw_on(self) -> GoodPhoto:
        return GoodPhoto(self.name, self.read, labels=self.labels, held_out=self.side != TRAIN, file=self.file)

    def renamed(self, names: Mapping[str, str]) -> "OwnPhoto":
        masks: dict[str, list[RealDefect]] = {}
        for kind, found in self.masks.items():
            masks.setdefault(names.get(kind, kind), []).extend(found)
        given = [label.named(names.get(label.kind, label.kind)) for label in self.given]
        return replace(self, given=given, masks=masks)


def labelled_defect(
    name: str, label_file: str, read: Callable[[], Photo], labels: Sequence[Label], kind: str
) -> RealDefect:
    """Return the real defects of one type, on a photo that has these labels."""
    own = [label for label in labels if label.kind == kind]
    boxes = [label.box for label in own if label.is_box]
    return RealDefect(name, label_file, partial(_read_labelled, read, own), "", read, boxes, labels=labels)


def _read_labelled(read: Callable[[], Photo], labels: Sequence[Label]) -> tuple[Photo, Tensor]:
    mask = union(label.mask() for label in labels)
    if not mask.numpy().any():
        raise EmptyMaskError(f"A label of {labels[0].kind!r} covers no pixel.")
    return read(), mask


@dataclass(frozen=True, eq=False)
class Collection:
    """`layout` is the format of its labels, and `title` says that in words. `root` is the folder that it lies in.

    With `merged`, a dataset that is made from it holds all of its photos, on their own sides.
    """

    layout: str
    title: str
    photos: Sequence[OwnPhoto]
    classes: Sequence[DefectClass]
    notes: Sequence[str] = ()
    root: Path | None = None
    merged: bool = False

    @cached_property
    def of_boxes(self) -> bool:
        """Whether most of its labels are boxes, so that it is for detection."""
        are_boxes = [label.segmentation is None for photo in self.photos for label in photo.given]
        return 2 * sum(are_boxes) > len(are_boxes) + sum(len(photo.masks) for photo in self.photos)

    @property
    def trains_on_defects(self) -> bool:
        """Whether its training side holds defects. MVTec's does not, so its test side must supply the references."""
        return any(photo.side == TRAIN and not photo.is_good for photo in self.photos)

    def with_classes(self, names: Sequence[str]) -> "Collection":
        """Return the collection with a further class for each of these names that it lacks."""
        classes = list(self.classes)
        for name in names:
            if name not in {one.name for one in classes}:
                number = sum(one.number is not None for one in classes)
                classes.append(DefectClass(name, number, 1 + max(one.category for one in classes)))
        return replace(self, classes=classes)

    def renamed(self, names: Mapping[str, str]) -> "Collection":
        """Return the collection with other names for some of its classes."""
        classes = [one._replace(name=names.get(one.name, one.name)) for one in self.classes]
        if self.layout == MASKS:  # whose classes have no numbers to keep, and so may be joined
            classes = numbered_classes(list(dict.fromkeys(one.name for one in classes)))
        return replace(self, photos=[photo.renamed(names) for photo in self.photos], classes=classes)
