"""Defines a defect set: real defects by type, and good photos.

Pictures are read when they are needed, and are not kept in memory. A `digest` is empty until `checked` fills it in.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from .jpeg import Jpeg
from .labels import Label
from .masks import fit
from .photos import Box, Photo

if TYPE_CHECKING:
    from .collection import Collection

MAX_TYPES = 100
MAX_CLASSES = 2000  # of a label file, including those that no photo shows
MAX_REFERENCES = 2000
MAX_PHOTOS = 100_000
_MOST_OF_A_PHOTO = 0.8
_MAX_LINES = 8  # errors or notes in one message


@dataclass(frozen=True, eq=False)
class RealDefect:
    """A photo of a real defect and its mask, which `read` returns. `digest` joins their hashes with a hyphen.

    `read_photo`, if there is one, reads the photo alone, which works even if the mask is broken.
    `boxes` are those of its defects that are labelled only by a box. The mask has them filled.
    `held_out` says that the user keeps the photo on their validation or test side.
    `labels` are all those on the photo, of any type, if a label file gives them one by one.
    `file` is the photo's, if it has one of its own. The fields after that are filled in with the digest.
    """

    name: str
    mask_name: str
    read: Callable[[], tuple[Photo, Tensor]]
    digest: str = ""
    read_photo: Callable[[], Photo] | None = None
    boxes: Sequence[Box] = ()
    held_out: bool = False
    labels: Sequence[Label] = ()
    file: Path | None = None
    jpeg: Jpeg | None = None
    white: int = 255
    fits_jpeg: bool = True

    def photo(self) -> Photo:
        """Read the photo without its mask."""
        return self.read_photo() if self.read_photo else self.read()[0]

    def reading(self, then: Callable[[Photo], Photo]) -> "RealDefect":
        """Return the defect with `then` applied to its photo whenever that is read."""

        def read() -> tuple[Photo, Tensor]:
            photo, mask = self.read()
            return then(photo), mask

        return replace(self, read=read, read_photo=lambda: then(self.photo()))

    def at_scale(self, white: int) -> "RealDefect":
        return replace(self.reading(lambda photo: at_scale(photo, white)), white=white)

    @property
    def photo_digest(self) -> str:
        """The hash of the photo alone, without the mask's."""
        return self.digest.partition("-")[0]


@dataclass(frozen=True, eq=False)
class MaskFile:
    """A mask that the user supplied: a region where defects are allowed, or a shape for one."""

    name: str
    read: Callable[[], Tensor]
    digest: str = ""


@dataclass(frozen=True, eq=False)
class GoodPhoto:
    """A photo of a part with no defect. `allowed` limits where on it defects may be placed.

    `jpeg`, `white` and `fits_jpeg` are filled in with the digest, so that a dataset need not read the photo again.
    A set with no good photos is drawn on its labelled ones, and `labels` are then those on this one.
    """

    name: str
    read: Callable[[], Photo]
    allowed: MaskFile | None = None
    digest: str = ""
    jpeg: Jpeg | None = None
    labels: Sequence[Label] = ()
    held_out: bool = False
    file: Path | None = None
    white: int = 255
    fits_jpeg: bool = True

    def reading(self, then: Callable[[Photo], Photo]) -> "GoodPhoto":
        """Return the good photo with `then` applied whenever it is read."""
        return replace(self, read=lambda: then(self.read()))

    def at_scale(self, white: int) -> "GoodPhoto":
        return replace(self.reading(lambda photo: at_scale(photo, white)), white=white)

    def allowed_on(self, photo: Photo) -> Tensor | None:
        """Return the allowed region at the size of `photo`, or None if defects may go anywhere."""
        if self.allowed is None:
            return None
        return fit(self.allowed.read(), photo.size, f"For {self.name}, the allowed region {self.allowed.name}")


@dataclass(frozen=True, eq=False)
class DefectSet:
    """The inputs of a job: real defects by type, good photos, and any masks to use as the defects' shapes.

    `notes` say which files were left out, and why. `set_aside` are the real defects that are not references, by type.
    They are kept because a reference's photo must not be trained on without all of its labels.
    `own` is the collection that the set was chosen from, and `reading` says how that was read.
    """

    defects: Mapping[str, Sequence[RealDefect]]
    good: Sequence[GoodPhoto]
    shapes: Sequence[MaskFile] = ()
    notes: Sequence[str] = field(default=())
    set_aside: Mapping[str, Sequence[RealDefect]] = field(default_factory=dict)
    own: "Collection | None" = None
    reading: Sequence[str] = ()

    def __post_init__(self) -> None:
        references = sum(len(found) for found in self.defects.values())
        for count, limit, what in (
            (len(self.defects), MAX_TYPES, "defect types"),
            (references, MAX_REFERENCES, "real defects"),
            (len(self.good), MAX_PHOTOS, "good photos"),
            (len(self.shapes), MAX_PHOTOS, "masks"),
        ):
            if count > limit:
                raise InputError(f"There are {count} {what}, and the limit is {limit}. Use a part of them.")

    @property
    def white(self) -> int:
        """The value of full brightness in the deepest photos of a checked set."""
        references = [real.white for found in self.defects.values() for real in found]
        return max([255, *references, *(photo.white for photo in self.good)])

    def within(self, allowed: MaskFile) -> "DefectSet":
        """Return the set with the same allowed region on every good photo."""
        return replace(self, good=[replace(photo, allowed=allowed) for photo in self.good])

    def _leaves_nothing_to_score(self, own: "Collection") -> bool:
        references = {real.name for found in self.defects.values() for real in found}
        return not own.merged and all(photo.is_good or photo.name in references for photo in own.photos)

    def summary(self) -> str:
        """Describe the set for the user: how many pictures it has, and what was left out."""
        counts = {
            name: sum(sum(label.kind == name for label in real.labels) or 1 for real in found)
            for name, found in self.defects.items()
        }
        types = ", ".join(f"{name} ({count})" for name, count in counts.items())
        labelled = sum(bool(photo.labels) for photo in self.good)
        line = f"Real defects: {types}. Good photos: {len(self.good) - labelled}."
        if labelled:
            line += f" Labelled photos to draw on, away from their defects: {labelled}."
        if self.own and self.own.root and self._leaves_nothing_to_score(self.own):
            line += " Every real defect is a reference, so none is left to evaluate on. compare holds some back."
        return "\n".join([*self.reading, line, *first_few(self.notes)])


def at_scale(photo: Photo, white: int) -> Photo:
    """Give a 16-bit photo its set's full brightness, where its own values suggested less."""
    return replace(photo, white=white) if 255 < photo.white < white else photo


def require_defect(mask: Tensor, name: str) -> Tensor:
    """Return the mask, unless it covers so much of the photo that it is probably inverted."""
    if int(mask.count_nonzero()) > _MOST_OF_A_PHOTO * mask.numel():
        raise InputError(f"{name} covers nearly the whole photo. Invert it: white must mark the defect.")
    return mask


def digest(*arrays: NDArray[Any]) -> str:
    """Return a short hash of the arrays' shapes and contents."""
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(repr(array.shape).encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:16]


def first_few(lines: Sequence[str]) -> list[str]:
    """Drop repeated lines, and replace those beyond `_MAX_LINES` with a count."""
    distinct = list(dict.fromkeys(lines))
    if len(distinct) <= _MAX_LINES:
        return distinct
    return [*distinct[:_MAX_LINES], f"... and {len(distinct) - _MAX_LINES} more."]
