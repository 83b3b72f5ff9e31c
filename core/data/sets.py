"""A defect set: real defects by type, and good photos. Pictures are read when they are needed, and not kept."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from .masks import EmptyMaskError, fit
from .photos import Photo

MAX_TYPES, MAX_REFERENCES, MAX_PHOTOS = 100, 2000, 100_000
_MOST_OF_A_PHOTO = 0.8
_NAMED = 8  # faults or notes in one message
_READERS = 4


@dataclass(frozen=True, eq=False)
class RealDefect:
    name: str
    mask_name: str
    read: Callable[[], tuple[Photo, Tensor]]
    digest: str = ""

    @property
    def photo_digest(self) -> str:
        return self.digest.partition("-")[0]


@dataclass(frozen=True, eq=False)
class MaskFile:
    """A mask of the user's: a region where defects are allowed, or a shape for one."""

    name: str
    read: Callable[[], Tensor]
    digest: str = ""


@dataclass(frozen=True, eq=False)
class GoodPhoto:
    name: str
    read: Callable[[], Photo]
    allowed: MaskFile | None = None
    digest: str = ""

    def allowed_on(self, photo: Photo) -> Tensor | None:
        if self.allowed is None:
            return None
        return fit(self.allowed.read(), photo.size, f"For {self.name}, the allowed region {self.allowed.name}")


@dataclass(frozen=True, eq=False)
class DefectSet:
    """`notes` say what was left out, and why."""

    defects: Mapping[str, Sequence[RealDefect]]
    good: Sequence[GoodPhoto]
    shapes: Sequence[MaskFile] = ()
    notes: Sequence[str] = field(default=())

    def __post_init__(self) -> None:
        references = sum(map(len, self.defects.values()))
        for count, limit, what in (
            (len(self.defects), MAX_TYPES, "defect types"),
            (references, MAX_REFERENCES, "real defects"),
            (len(self.good), MAX_PHOTOS, "good photos"),
            (len(self.shapes), MAX_PHOTOS, "masks"),
        ):
            if count > limit:
                raise InputError(f"There are {count} {what}, and the limit is {limit}. Use a part of them.")

    def within(self, allowed: MaskFile) -> "DefectSet":
        return replace(self, good=[replace(photo, allowed=allowed) for photo in self.good])

    def summary(self) -> str:
        types = ", ".join(f"{name} ({len(found)})" for name, found in self.defects.items())
        return "\n".join([f"Real defects: {types}. Good photos: {len(self.good)}.", *_few(self.notes)])


def require_defect(mask: Tensor, name: str) -> Tensor:
    if int(mask.count_nonzero()) > _MOST_OF_A_PHOTO * mask.numel():
        raise InputError(f"{name} covers nearly the whole photo. Invert it: white must mark the defect.")
    return mask


def digest(*arrays: NDArray[Any]) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(repr(array.shape).encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:16]


def checked(inputs: DefectSet, references: int | Fraction = 0) -> DefectSet:
    """Read every picture once, so that all faults show before any long work, and note each one's digest.

    `references` keeps that many of each type, or that share, or all for 0. A real defect on a "good" photo would
    go unlabelled, so a copy of a defect's photo never counts as good.
    """
    faults: list[str] = []
    notes, defects = list(inputs.notes), {}
    for name, found in inputs.defects.items():
        blank: list[str] = []
        defects[name] = _read_all(_checked_defect, found, faults, blank)
        (notes if defects[name] else faults).extend(f"Left out: {text}" if defects[name] else text for text in blank)
    flawed = {defect.photo_digest for found in defects.values() for defect in found}
    photos = _read_all(_checked_photo, inputs.good, faults, faults)
    shapes = _read_all(_checked_mask, inputs.shapes, faults, faults)
    if faults:
        raise InputError("\n".join(_few(faults)))
    notes += [f"Left out: {photo.name} is also a defect's photo." for photo in photos if photo.digest in flawed]
    if not (good := [photo for photo in photos if photo.digest not in flawed]):
        raise InputError("The good photos hold no photo but the defect's. Give photos of parts that have no defect.")
    for found in defects.values() if references else ():
        del found[max(1, int(references if references >= 1 else references * len(found))) :]
    return DefectSet(defects, good, shapes, notes)


Item = TypeVar("Item")


def _read_all(check: Callable[[Item], Item], items: Sequence[Item], faults: list[str], blank: list[str]) -> list[Item]:
    def attempt(item: Item) -> Item | tuple[list[str], str]:
        try:
            return check(item)
        except InputError as error:
            return blank if isinstance(error, EmptyMaskError) else faults, str(error)

    passed = []
    with ThreadPoolExecutor(_READERS) as pool:
        for result in pool.map(attempt, items):
            if isinstance(result, tuple):
                result[0].append(result[1])
            else:
                passed.append(result)
    return passed


def _checked_defect(defect: RealDefect) -> RealDefect:
    if defect.digest:
        return defect
    photo, mask = defect.read()
    require_defect(mask, f"The mask {defect.mask_name}")
    return replace(defect, digest=f"{digest(photo.array)}-{digest(mask.numpy())}")


def _checked_photo(good: GoodPhoto) -> GoodPhoto:
    if good.digest and (good.allowed is None or good.allowed.digest):
        return good
    photo = good.read()
    if good.allowed is not None:
        good.allowed_on(photo)
        good = replace(good, allowed=_checked_mask(good.allowed))
    return replace(good, digest=digest(photo.array))


def _checked_mask(mask: MaskFile) -> MaskFile:
    return mask if mask.digest else replace(mask, digest=digest(mask.read().numpy()))


def _few(lines: Sequence[str]) -> list[str]:
    lines = list(dict.fromkeys(lines))
    return lines if len(lines) <= _NAMED else [*lines[:_NAMED], f"... and {len(lines) - _NAMED} more."]
