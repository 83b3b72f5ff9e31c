"""Defines what a dataset format decides: where files go, and which further files describe them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from ...errors import InputError
from ..collection import DefectClass, numbered_classes
from ..labels import Label, labels_of, records
from ..manifest import inside
from ..masks import mask_png, read_mask, union
from ..naming import fold, slug
from ..photos import Photo
from ..split import TRAIN, VAL

Files = Mapping[str, bytes | Iterable[bytes]]
Labels = Mapping[str, Tensor]
"""An image's mask for each type of defect that it shows."""

MASKS_BY_TYPE = "masks_by_type"
GENERATED = "flawsmith_"
"""Among the user's own photos, a sample's name starts with this."""


@dataclass(frozen=True)
class Entry:
    """An image's split and paths in a dataset. A good image has no defect and no mask.

    `mask` marks all of its defects. If they are not all of the type `defect`, `masks` has a file for each type.
    `labels` has one for each defect, and `size` is the image's. Where they are None, its files must be asked.
    """

    split: str
    image: str
    defect: str = ""
    mask: str = ""
    masks: Mapping[str, str] = field(default_factory=dict)
    labels: Sequence[Label] | None = None
    size: tuple[int, int] | None = None

    @property
    def mask_by_type(self) -> Mapping[str, str]:
        """The file that marks each type of defect in the image."""
        return self.masks or ({self.defect: self.mask} if self.mask else {})

    def labels_in(self, folder: Path) -> list[Label]:
        """Return a label for each defect in the image, which lies in the dataset at `folder`."""
        if self.labels is not None:
            return list(self.labels)
        return labels_of({kind: read_mask(inside(folder, file)) for kind, file in self.mask_by_type.items()})

    def ending(self, suffix: str) -> "Entry":
        """Return the entry with another file type for its image."""
        return replace(self, image=f"{self.image.rpartition('.')[0]}{suffix}")

    def record(self) -> dict[str, Any]:
        """The entry as a line of a dataset's lists has it."""
        record: dict[str, Any] = {"image": self.image, "mask": self.mask, "split": self.split, "defect": self.defect}
        if self.masks:
            record["masks"] = dict(self.masks)
        if self.labels is not None:
            record |= {"size": self.size, "labels": records(self.labels)}
        return record

    @classmethod
    def from_record(cls, line: Mapping[str, Any]) -> "Entry":
        entry = cls(line["split"], line["image"], line["defect"], line["mask"], line.get("masks", {}))
        if "labels" not in line:
            return entry
        return replace(entry, labels=[Label.from_record(label) for label in line["labels"]], size=line["size"])


@dataclass(frozen=True)
class Layout:
    """The base class of the formats. Its defaults are the folders that COCO and YOLO share.

    `types` are the defect types, in the order of their class numbers. A `merged` dataset holds the user's own photos,
    and has their `classes` instead. A `detection` dataset labels with boxes.
    """

    product: str
    types: Sequence[str]
    classes: Sequence[DefectClass] = ()
    merged: bool = False
    detection: bool = False

    keeps_depth: ClassVar[bool] = False  # the usual readers clip 16 bits to white
    needs_validation: ClassVar[bool] = False
    defects_only_in_validation: ClassVar[bool] = False

    def __post_init__(self) -> None:
        names = [fold(slug(name)) for name in self.types]
        if "good" in names:
            raise InputError("A defect type cannot be called 'good': readers keep that name for good photos.")
        if twins := [name for name, short in zip(self.types, names, strict=True) if names.count(short) > 1]:
            raise InputError(f"The types {twins[0]!r} and {twins[1]!r} would share their file names. Rename one.")

    @property
    def all_classes(self) -> Sequence[DefectClass]:
        return self.classes or numbered_classes(self.types)

    @cached_property
    def class_of(self) -> dict[str, DefectClass]:
        """Each type's class."""
        return {one.name: one for one in self.all_classes if one.number is not None}

    @classmethod
    def usable(cls, splits: Sequence[str]) -> dict[int, str]:
        """Return the split of each good photo that samples may be drawn on, by its number, given every photo's."""
        return {
            number: split for number, split in enumerate(splits) if split == VAL or not cls.defects_only_in_validation
        }

    def stem(self, defect: str, index: int) -> str:
        """Return a sample's file name without its extension. It names the type only if there are several."""
        stem = f"{slug(defect)}_{index:05d}" if len(self.types) > 1 else f"{index:05d}"
        return GENERATED + stem if self.merged else stem

    def sample(self, defect: str, index: int, split: str, types: Sequence[str]) -> Entry:
        """Return where the files of a generated sample go, which shows defects of these types."""
        return self._with_masks(self._place_sample(defect, index, split), self.stem(defect, index), types)

    def real(self, name: str, types: Sequence[str]) -> Entry:
        """Return where the files of a real image go, which is always for training. It is filed under its first type."""
        stem = f"real_{name}"
        return self._with_masks(self._place_real(types[0], stem), stem, types)

    def own(self, stem: str, split: str, types: Sequence[str]) -> Entry:
        """Return where one of the user's own photos goes in a merged dataset. It needs no mask."""
        return Entry(split, f"images/{split}/{stem}.png", types[0] if types else "")

    def _with_masks(self, entry: Entry, stem: str, types: Sequence[str]) -> Entry:
        """Give each type a mask of its own if the entry's one mask will not do, where no format's reader looks."""
        if set(types) <= {entry.defect}:
            return entry
        in_order = sorted(types, key=list(self.class_of).index)
        return replace(entry, masks={kind: f"{MASKS_BY_TYPE}/{slug(kind)}/{stem}.png" for kind in in_order})

    def _place_real(self, defect: str, stem: str) -> Entry:
        """Return where a real image and its mask go."""
        return Entry(TRAIN, f"images/{TRAIN}/{stem}.png", defect, f"masks/{TRAIN}/{stem}.png")

    def _place_sample(self, defect: str, index: int, split: str) -> Entry:
        """Return where a generated sample's image and mask go."""
        name = f"{split}/{self.stem(defect, index)}.png"
        return Entry(split, f"images/{name}", defect, f"masks/{name}")

    def good(self, stem: str, split: str) -> Entry:
        """Return where a good photo goes."""
        return Entry(split, f"images/{split}/good_{stem}.png")

    def files(self, entry: Entry, image: Photo | bytes, masks: Labels) -> Files:
        """Return all of an image's files, with the image itself last, so that no reader finds it without its labels."""
        files = {path: mask_png(masks[kind]) for kind, path in entry.masks.items()}
        if entry.mask:
            files[entry.mask] = mask_png(union(masks.values()))
        if label_file := self.label_file(entry):
            in_order = {kind: masks[kind] for kind in self.class_of if kind in masks}
            files[label_file] = self.label_text(labels_of(in_order) if entry.labels is None else entry.labels)
        return {**files, entry.image: image if isinstance(image, bytes) else image.encoded(entry.image)}

    def paths(self, entry: Entry) -> list[str]:
        """Return the names of an image's `files`, with the image itself last."""
        return [path for path in (entry.mask, *entry.masks.values(), self.label_file(entry), entry.image) if path]

    def label_file(self, entry: Entry) -> str | None:
        """Return the name of the file that lists an image's labels, if the format has one for each image."""
        return None

    def label_text(self, labels: Sequence[Label]) -> bytes:
        """Return the content of a `label_file`."""
        raise NotImplementedError

    def index(self, folder: Path, entries: Sequence[Entry]) -> Files:
        """Return the files that describe the whole dataset."""
        return {}
