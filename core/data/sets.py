"""Defines and checks a defect set: real defects by type, and good photos.

Pictures are read when they are needed, and are not kept in memory. A `digest` is empty until `checked` fills it in.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from .jpeg import Jpeg
from .masks import EmptyMaskError, fit
from .photos import Box, Photo

MAX_TYPES = 100
MAX_REFERENCES = 2000
MAX_PHOTOS = 100_000
_MOST_OF_A_PHOTO = 0.8
_MAX_LINES = 8  # errors or notes in one message
_READERS = 4
_NOT_EXPORTED = "Not exported for training:"


@dataclass(frozen=True, eq=False)
class RealDefect:
    """A photo of a real defect and its mask, which `read` returns. `digest` joins their hashes with a hyphen.

    `read_photo`, if there is one, reads the photo alone, which works even if the mask is broken.
    `boxes` are those of its defects that are labelled only by a box. The mask has them filled.
    `held_out` says that the user keeps the photo on their validation or test side.
    """

    name: str
    mask_name: str
    read: Callable[[], tuple[Photo, Tensor]]
    digest: str = ""
    read_photo: Callable[[], Photo] | None = None
    boxes: Sequence[Box] = ()
    held_out: bool = False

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

    `jpeg` is filled in with the digest, so that a dataset can record it without reading the photo again.
    A set with no good photos is drawn on its labelled ones, and `defects` are then the labels on this one, by type.
    """

    name: str
    read: Callable[[], Photo]
    allowed: MaskFile | None = None
    digest: str = ""
    jpeg: Jpeg | None = None
    defects: Mapping[str, RealDefect] = field(default_factory=dict)
    held_out: bool = False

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
    """

    defects: Mapping[str, Sequence[RealDefect]]
    good: Sequence[GoodPhoto]
    shapes: Sequence[MaskFile] = ()
    notes: Sequence[str] = field(default=())
    set_aside: Mapping[str, Sequence[RealDefect]] = field(default_factory=dict)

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

    def within(self, allowed: MaskFile) -> "DefectSet":
        """Return the set with the same allowed region on every good photo."""
        return replace(self, good=[replace(photo, allowed=allowed) for photo in self.good])

    def summary(self) -> str:
        """Describe the set for the user: how many pictures it has, and what was left out."""
        types = ", ".join(f"{name} ({len(found)})" for name, found in self.defects.items())
        return "\n".join([f"Real defects: {types}. Good photos: {len(self.good)}.", *_first_few(self.notes)])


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


def checked(inputs: DefectSet, references: int | Fraction = 0) -> DefectSet:
    """Return the set with every picture's digest. Each is read once, so that all errors show before any long work.

    `references` keeps that many of each type, or that share, or all for 0. A real defect on a "good" photo would
    go unlabelled, so a copy of a defect's photo never counts as good.
    """
    errors: list[InputError] = []
    notes = [note for note in inputs.notes if not note.startswith(_NOT_EXPORTED)]  # the types may have changed
    defects = {}
    for name, found in inputs.defects.items():
        defects[name], failures = _check_all(_checked_defect, found)
        blank = [error for error in failures if isinstance(error, EmptyMaskError)]
        errors += [error for error in failures if not isinstance(error, EmptyMaskError)]
        if defects[name]:  # a blank mask is an error only if its type has no other
            notes += [f"Left out: {error}" for error in blank]
        else:
            errors += blank
    photos, photo_errors = _check_all(_checked_photo, inputs.good)
    shapes, shape_errors = _check_all(_checked_mask, inputs.shapes)
    errors += photo_errors + shape_errors
    if errors:
        raise InputError("\n".join(_first_few([str(error) for error in errors])))

    set_aside = {}
    for name, found in inputs.set_aside.items():
        set_aside[name], _ = _check_all(_checked_aside, found)  # a blank mask or a broken photo hides no label

    flawed = {defect.photo_digest for found in (*defects.values(), *set_aside.values()) for defect in found}
    notes += [f"Left out: {photo.name} is also a defect's photo." for photo in photos if photo.digest in flawed]
    good = [photo for photo in photos if photo.digest not in flawed]
    if not good:
        raise InputError("The good photos hold no photo but the defect's. Give photos of parts that have no defect.")
    if references:
        for name, found in defects.items():
            count = references if references >= 1 else references * len(found)
            kept = max(1, int(count))
            defects[name] = found[:kept]
            set_aside[name] = [*set_aside.get(name, []), *found[kept:]]
    set_aside = _on_references(set_aside, defects)
    return DefectSet(defects, good, shapes, [*_not_exported(set_aside, defects), *notes], set_aside)


_ByType = dict[str, list[RealDefect]]


def _on_references(set_aside: _ByType, references: _ByType) -> _ByType:
    """Keep only the defects that lie on a reference's photo, and only the types that have any."""
    photos = {reference.photo_digest for found in references.values() for reference in found}
    kept = {name: [defect for defect in found if defect.photo_digest in photos] for name, found in set_aside.items()}
    return {name: found for name, found in kept.items() if found}


def _not_exported(set_aside: _ByType, references: _ByType) -> list[str]:
    """Return a note for each reference whose photo also shows a type that has been left out."""
    lacking: dict[str, dict[str, None]] = defaultdict(dict)
    for name, found in set_aside.items():
        if name not in references:
            for defect in found:
                lacking[defect.photo_digest][name] = None
    return [
        f"{_NOT_EXPORTED} {reference.name} also shows {', '.join(names)}, which the dataset has no class for."
        for found in references.values()
        for reference in found
        if (names := lacking.get(reference.photo_digest))
    ]


Item = TypeVar("Item")


def _check_all(check: Callable[[Item], Item], items: Sequence[Item]) -> tuple[list[Item], list[InputError]]:
    """Check the items in parallel. Return those that passed and the others' errors, both in the items' order."""

    def attempt(item: Item) -> Item | InputError:
        try:
            return check(item)
        except InputError as error:
            return type(error)(str(error))  # a copy, since the traceback would keep the decoded picture in memory

    passed: list[Item] = []
    errors = []
    with ThreadPoolExecutor(_READERS) as pool:
        for result in pool.map(attempt, items):
            if isinstance(result, InputError):
                errors.append(result)
            else:
                passed.append(result)
    return passed, errors


def _checked_defect(defect: RealDefect) -> RealDefect:
    if defect.digest:
        return defect
    photo, mask = defect.read()
    require_defect(mask, f"The mask {defect.mask_name}")
    return replace(defect, digest=f"{digest(photo.array)}-{digest(mask.numpy())}")


def _checked_aside(defect: RealDefect) -> RealDefect:
    """Check a defect that the job does not use. A broken mask is no error, but its photo still shows that type."""
    try:
        return _checked_defect(defect)
    except InputError as error:
        if isinstance(error, EmptyMaskError) or defect.read_photo is None:
            raise
    return replace(defect, digest=f"{digest(defect.read_photo().array)}-")


def _checked_photo(good: GoodPhoto) -> GoodPhoto:
    if good.digest and (good.allowed is None or good.allowed.digest):
        return good
    photo = good.read()
    if good.allowed is not None:
        good.allowed_on(photo)  # raises if the region does not fit the photo
        good = replace(good, allowed=_checked_mask(good.allowed))
    return replace(good, digest=digest(photo.array), jpeg=photo.jpeg)


def _checked_mask(mask: MaskFile) -> MaskFile:
    return mask if mask.digest else replace(mask, digest=digest(mask.read().numpy()))


def _first_few(lines: Sequence[str]) -> list[str]:
    """Drop repeated lines, and replace those beyond `_MAX_LINES` with a count."""
    distinct = list(dict.fromkeys(lines))
    if len(distinct) <= _MAX_LINES:
        return distinct
    return [*distinct[:_MAX_LINES], f"... and {len(distinct) - _MAX_LINES} more."]
