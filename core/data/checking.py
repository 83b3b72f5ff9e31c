"""Reads every picture of a defect set once, so that all errors show before any long work."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from ..errors import InputError
from .labels import records
from .masks import EmptyMaskError
from .photos import Photo
from .sets import DefectSet, GoodPhoto, MaskFile, RealDefect, digest, first_few, require_defect

_READERS = 4
_NOT_EXPORTED = "Not exported for training:"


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
        raise InputError("\n".join(first_few([str(error) for error in errors])))

    set_aside = {}
    for name, found in inputs.set_aside.items():
        set_aside[name], _ = _check_all(_checked_aside, found)  # a blank mask or a broken photo hides no label

    flawed = {defect.photo_digest for found in (*defects.values(), *set_aside.values()) for defect in found}
    copies = {photo for photo in photos if photo.digest in flawed and not photo.labels}
    notes += [f"Left out: {photo.name} is also a defect's photo." for photo in photos if photo in copies]
    good = [photo for photo in photos if photo not in copies]
    if photos and not good:
        raise InputError("The good photos hold no photo but the defect's. Give photos of parts that have no defect.")
    if references:
        for name, found in defects.items():
            count = references if references >= 1 else references * len(found)
            kept = max(1, int(count))
            defects[name] = found[:kept]
            set_aside[name] = [*set_aside.get(name, []), *found[kept:]]
    set_aside = _on_references(set_aside, defects)
    own = inputs.own
    if own is not None:
        left_out = {photo.name for photo in copies}
        own = replace(own, photos=[photo for photo in own.photos if photo.name not in left_out])
    if own is None or not own.merged:
        notes = [*_not_exported(set_aside, defects), *notes]
    return _at_one_scale(DefectSet(defects, good, shapes, notes, set_aside, own, inputs.reading))


def _at_one_scale(inputs: DefectSet) -> DefectSet:
    """A dark photo from a 16-bit camera looks like a 12-bit one, until it is seen beside the others."""
    white = inputs.white

    def scaled[Picture: (RealDefect, GoodPhoto)](photos: Sequence[Picture]) -> list[Picture]:
        return [photo.at_scale(white) if 255 < photo.white < white else photo for photo in photos]

    defects = {kind: scaled(found) for kind, found in inputs.defects.items()}
    set_aside = {kind: scaled(found) for kind, found in inputs.set_aside.items()}
    return replace(inputs, defects=defects, good=scaled(inputs.good), set_aside=set_aside)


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


def _check_all[Item](check: Callable[[Item], Item], items: Sequence[Item]) -> tuple[list[Item], list[InputError]]:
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
    stamp = _stamp(defect.file)
    if defect.labels:  # which are drawn only if they are used
        photo = defect.photo()
        marks = np.frombuffer(json.dumps(records(defect.labels)).encode(), np.uint8)
    else:
        photo, mask = defect.read()
        marks = require_defect(mask, f"The mask {defect.mask_name}").numpy()
    defect = _described(defect, photo, stamp)
    return replace(defect, digest=f"{defect.digest}-{digest(marks)}")


def _stamp(file: Path | None) -> object:
    """A value that changes when a file is rewritten or replaced."""
    if file is None or not file.exists():
        return None
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _described[Picture: (RealDefect, GoodPhoto)](source: Picture, photo: Photo, stamp: object) -> Picture:
    """Fill in what is known of a photo that has been read. From now on, reading other pixels is an error."""
    known = digest(photo.array)

    def unchanged(again: Photo) -> Photo:
        if _stamp(source.file) != stamp and digest(again.array) != known:
            raise InputError(f"{source.file} changed while the job ran. Put it back, or start a new dataset.")
        return again

    return replace(
        source.reading(unchanged), digest=known, jpeg=photo.jpeg, white=photo.white, fits_jpeg=photo.fits_jpeg
    )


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
    stamp = _stamp(good.file)
    photo = good.read()
    if good.allowed is not None:
        good.allowed_on(photo)  # raises if the region does not fit the photo
        good = replace(good, allowed=_checked_mask(good.allowed))
    return good if good.digest else _described(good, photo, stamp)


def _checked_mask(mask: MaskFile) -> MaskFile:
    return mask if mask.digest else replace(mask, digest=digest(mask.read().numpy()))
