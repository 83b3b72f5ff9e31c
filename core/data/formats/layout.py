"""Defines what a dataset format decides: where files go, and which further files describe them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from torch import Tensor

from ...errors import InputError
from ..naming import fold, slug
from ..split import VAL

Files = Mapping[str, bytes | Iterable[bytes]]


class Entry(NamedTuple):
    """An image's split and paths in a dataset. A good image has no defect and no mask."""

    split: str
    image: str
    defect: str = ""
    mask: str = ""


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
    def usable(cls, splits: Sequence[str]) -> list[int]:
        """Return the indices of the good photos that samples may be drawn on, given each photo's split."""
        return [number for number, split in enumerate(splits) if split == VAL or not cls.defects_only_in_validation]

    def stem(self, defect: str, index: int) -> str:
        """Return a sample's file name without its extension. It names the type only if there are several."""
        return f"{slug(defect)}_{index:05d}" if len(self.types) > 1 else f"{index:05d}"

    def sample(self, defect: str, index: int, split: str) -> Entry:
        """Return where a generated sample's image and mask go."""
        name = f"{split}/{self.stem(defect, index)}.png"
        return Entry(split, f"images/{name}", defect, f"masks/{name}")

    def good(self, stem: str, split: str) -> Entry:
        """Return where a good photo goes."""
        return Entry(split, f"images/{split}/good_{stem}.png")

    def beside(self, entry: Entry, label: Tensor | None) -> Files:
        """Return the files that an image needs besides its mask. `label` is None for a good photo."""
        return {}

    def index(self, folder: Path, entries: Sequence[Entry]) -> Files:
        """Return the files that describe the whole dataset."""
        return {}
