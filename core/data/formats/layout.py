"""Defines what a dataset format decides: where files go, and which further files describe them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from ...errors import InputError
from ..masks import mask_png, union
from ..naming import fold, slug
from ..photos import Photo
from ..split import TRAIN, VAL

Files = Mapping[str, bytes | Iterable[bytes]]
Labels = Mapping[str, Tensor]
"""An image's label for each type of defect that it shows."""

MASKS_BY_TYPE = "masks_by_type"


@dataclass(frozen=True)
class Entry:
    """An image's split and paths in a dataset. A good image has no defect and no mask.

    `mask` marks all of its defects. If they are not all of the type `defect`, `masks` has a file for each type.
    """

    split: str
    image: str
    defect: str = ""
    mask: str = ""
    masks: Mapping[str, str] = field(default_factory=dict)

    @property
    def mask_by_type(self) -> Mapping[str, str]:
        """The file that marks each type of defect in the image."""
        return self.masks or ({self.defect: self.mask} if self.mask else {})

    def record(self) -> dict[str, Any]:
        """The entry as a line of a dataset's lists has it."""
        record = {"image": self.image, "mask": self.mask, "split": self.split, "defect": self.defect}
        return {**record, "masks": dict(self.masks)} if self.masks else record

    @classmethod
    def from_record(cls, line: Mapping[str, Any]) -> "Entry":
        return cls(line["split"], line["image"], line["defect"], line["mask"], line.get("masks", {}))


@dataclass(frozen=True)
class Layout:
    """The base class of the formats. Its defaults are the folders that COCO and YOLO share.

    `types` are the defect types, in the order of their class numbers.
    """

    product: str
    types: Sequence[str]

    keeps_depth: ClassVar[bool] = False  # the usual readers clip 16 bits to white
    needs_validation: ClassVar[bool] = False
    defects_only_in_validation: ClassVar[bool] = False

    def __post_init__(self) -> None:
        names = [fold(slug(name)) for name in self.types]
        if "good" in names:
            raise InputError("A defect type cannot be called 'good': readers keep that name for good photos.")
        if twins := [name for name, short in zip(self.types, names, strict=True) if names.count(short) > 1]:
            raise InputError(f"The types {twins[0]!r} and {twins[1]!r} would share their file names. Rename one.")

    @classmethod
    def usable(cls, splits: Sequence[str]) -> dict[int, str]:
        """Return the split of each good photo that samples may be drawn on, by its number, given every photo's."""
        return {
            number: split for number, split in enumerate(splits) if split == VAL or not cls.defects_only_in_validation
        }

    def stem(self, defect: str, index: int) -> str:
        """Return a sample's file name without its extension. It names the type only if there are several."""
        return f"{slug(defect)}_{index:05d}" if len(self.types) > 1 else f"{index:05d}"

    def sample(self, defect: str, index: int, split: str, types: Sequence[str]) -> Entry:
        """Return where the files of a generated sample go, which shows defects of these types."""
        return self._with_masks(self._place_sample(defect, index, split), self.stem(defect, index), types)

    def real(self, name: str, types: Sequence[str]) -> Entry:
        """Return where the files of a real image go, which is always for training. It is filed under its first type."""
        stem = f"real_{name}"
        return self._with_masks(self._place_real(types[0], stem), stem, types)

    def _with_masks(self, entry: Entry, stem: str, types: Sequence[str]) -> Entry:
        """Give each type a mask of its own if the entry's one mask will not do, where no format's reader looks."""
        if set(types) <= {entry.defect}:
            return entry
        in_order = sorted(types, key=self.types.index)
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

    def files(self, entry: Entry, photo: Photo, labels: Labels) -> Files:
        """Return all of an image's files, with the image itself last, so that no reader finds it without its labels."""
        masks = {path: labels[kind] for kind, path in entry.masks.items()}
        if entry.mask:
            masks[entry.mask] = union(labels.values())
        encoded = {path: mask_png(mask) for path, mask in masks.items()}
        return {**encoded, **self.beside(entry, labels), entry.image: photo.png()}

    def paths(self, entry: Entry) -> list[str]:
        """Return the names of an image's `files`."""
        paths = [entry.image, entry.mask, *entry.masks.values(), *self.beside(entry, {})]
        return [path for path in paths if path]

    def beside(self, entry: Entry, labels: Labels) -> Files:
        """Return the files that an image needs besides its masks. A good photo has no labels."""
        return {}

    def index(self, folder: Path, entries: Sequence[Entry]) -> Files:
        """Return the files that describe the whole dataset."""
        return {}
