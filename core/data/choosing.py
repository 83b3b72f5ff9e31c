"""Chooses from a user's collection the real defects to learn from, and the photos to draw on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError
from .collection import MASKS, Collection, OwnPhoto, numbered_classes
from .naming import fold, slug
from .readers.text import Problems
from .sets import MAX_REFERENCES, DefectSet, GoodPhoto, RealDefect, first_few
from .split import TEST, TRAIN, VAL

MAX_PHOTOS_OF_A_TYPE = 100
"""Of a labelling tool's export, which may be huge, this many photos of each type supply the references."""

MAX_DRAWN_ON = 500
ENOUGH_GOOD = 10
"""With fewer photos than this that are labelled as empty, the samples are also drawn on those with defects."""

_NO_DEFECT = ("good", "ok", "normal", "background")  # classes of an export that no one wants more of
_SIDE_NAMES = {TRAIN: "training", VAL: "validation", TEST: "test"}


def _spread[Item](items: Sequence[Item], most: int) -> list[Item]:
    """Keep up to `most` of the items, evenly spread, since neighbours by name are often alike."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _wanted_types(found: Collection, types: Sequence[str]) -> list[str]:
    used = {kind for photo in found.photos for kind in photo.types}
    present = [one.name for one in found.classes if one.name in used]
    if unknown := [wanted for wanted in types if wanted not in present]:
        raise InputError(f"{found.root} has no defect type {unknown[0]!r}. It has {', '.join(present)}.")
    if types:
        return [kind for kind in present if kind in types]
    defects = [kind for kind in present if found.layout == MASKS or fold(slug(kind)) not in _NO_DEFECT]
    return defects or present


def _by_type(photos: Sequence[OwnPhoto]) -> dict[str, list[OwnPhoto]]:
    by_type: dict[str, list[OwnPhoto]] = {}
    for photo in photos:
        for kind in photo.types:
            by_type.setdefault(kind, []).append(photo)
    return by_type


def _defects(photos: Sequence[OwnPhoto], kind: str) -> list[RealDefect]:
    return [real for photo in photos for real in photo.defects(kind)]


def for_scoring(found: Collection, types: Sequence[str]) -> DefectSet:
    """Return the defects and good photos of every side. A huge export is thinned out by whole photos."""
    flawed = [photo for photo in found.photos if not photo.is_good]
    pairs = sum(len(photo.types) for photo in flawed)
    while found.layout != MASKS and pairs > MAX_REFERENCES:
        flawed = _spread(flawed, len(flawed) * MAX_REFERENCES // pairs)
        pairs = sum(len(photo.types) for photo in flawed)
    by_type = _by_type(flawed)
    wanted = _wanted_types(found, types)
    defects = {kind: _defects(by_type[kind], kind) for kind in wanted if kind in by_type}
    others = {kind: _defects(photos, kind) for kind, photos in by_type.items() if kind not in wanted}
    good = [photo.to_draw_on() for photo in found.photos if photo.is_good]
    return DefectSet(defects, good, notes=found.notes, set_aside=others, reading=[_what_was_read(found)])


def for_generating(found: Collection, types: Sequence[str]) -> DefectSet:
    """Return the references, with no photos to draw on yet. They come from the training side if it holds defects."""
    wanted = _wanted_types(found, types)
    sources = [photo for photo in found.photos if photo.side == TRAIN or not found.trains_on_defects]
    by_type = _by_type(sources)
    notes = [f"Left out: {kind!r} is only on held-out photos." for kind in wanted if kind not in by_type]
    chosen = {kind: by_type[kind] for kind in wanted if kind in by_type}
    if not chosen:
        raise InputError(f"{notes[0]} References come from the training side, so choose a type that is there.")
    others = found.photos
    if found.layout != MASKS:
        most = min(MAX_PHOTOS_OF_A_TYPE, max(MAX_REFERENCES // len(chosen), 1))
        chosen = {kind: _spread(photos, most) for kind, photos in chosen.items()}
        others = list(dict.fromkeys(photo for photos in chosen.values() for photo in photos))
    set_aside = {}
    for kind, photos in _by_type(others).items():
        taken = set(chosen.get(kind, ()))
        if rest := _defects([photo for photo in photos if photo not in taken], kind):
            set_aside[kind] = rest
    defects = {kind: _defects(photos, kind) for kind, photos in chosen.items()}
    reading = [_what_was_read(found)]
    if len(sources) < len(found.photos):
        reading.append("Your split is kept: no held-out photo is a reference or is drawn on.")
    return DefectSet(defects, [], notes=[*notes, *found.notes], set_aside=set_aside, own=found, reading=reading)


def thinned(inputs: DefectSet, most: int) -> DefectSet:
    """Return a part of an unchecked set, with about `most` references, photos to draw on, and others of each side."""
    per_type = max(most // max(len(inputs.defects), 1), 2)
    defects = {kind: found[:per_type] for kind, found in inputs.defects.items()}
    good = _spread(inputs.good, most)
    names = {real.name for found in defects.values() for real in found}
    set_aside = {
        kind: [
            real
            for real in (*inputs.defects.get(kind, ())[per_type:], *inputs.set_aside.get(kind, ()))
            if real.name in names
        ]
        for kind in {**inputs.defects, **inputs.set_aside}
    }
    own = inputs.own
    if own is not None:
        names |= {photo.name for photo in good}
        for side in _SIDE_NAMES:
            names |= {photo.name for photo in _spread([one for one in own.photos if one.side == side], most)}
        own = replace(own, photos=[photo for photo in own.photos if photo.name in names])
    return replace(inputs, defects=defects, good=good, set_aside=set_aside, own=own)


def good_for_training(found: Collection) -> list[OwnPhoto]:
    """Return the good photos that may be drawn on. Held-out ones may be only if the user has no split to keep."""
    good = [photo for photo in found.photos if photo.is_good]
    training = [photo for photo in good if photo.side == TRAIN]
    return training if training or found.trains_on_defects else good


def with_own_photos(inputs: DefectSet) -> DefectSet:
    """Draw on the collection's own photos: those filed as good if there are any, and otherwise its labelled ones."""
    assert inputs.own is not None
    filed = [photo for photo in good_for_training(inputs.own) if photo.good_place]
    if not filed:
        return drawn_on_labelled(inputs)
    folders = dict.fromkeys(photo.good_place for photo in filed)
    reading = [*inputs.reading, f"Taken as good: {', '.join(first_few(list(folders)))}."]
    return _drawing_on(replace(inputs, reading=reading), filed, merged=inputs.own.layout != MASKS)


def with_other_photos(inputs: DefectSet, photos: Sequence[OwnPhoto]) -> DefectSet:
    """Draw on these photos, which replace the collection's good ones. Some may be labelled, or be its own."""
    own = inputs.own or collection_of(inputs)
    by_file = {photo.file.resolve(): photo for photo in own.photos if photo.file}
    taken = {photo.name for photo in own.photos}
    chosen = []
    for photo in photos:
        known = by_file.get(photo.file.resolve()) if photo.file else None
        if known is None:
            chosen.append(replace(photo, side=TRAIN, name=f"good/{photo.name}" if photo.name in taken else photo.name))
        elif known.side == TRAIN or not own.trains_on_defects:
            chosen.append(known)
    if not chosen:
        raise InputError("All of the good photos given are held out. Give others, or leave --good out.")
    kept = [photo for photo in own.photos if not (photo.good_place and photo.side == TRAIN)]
    names = dict.fromkeys(kind for photo in chosen for kind in photo.types)
    own = replace(own, photos=list(dict.fromkeys([*kept, *chosen]))).with_classes(list(names))
    merged = own.layout != MASKS or bool(names)
    return _drawing_on(replace(inputs, own=own), _mostly_good(chosen), merged=merged)


def drawn_on_labelled(inputs: DefectSet) -> DefectSet:
    """Draw on the set's own labelled photos, away from their defects, as well as on those labelled as empty."""
    own = inputs.own or collection_of(inputs)
    photos = [photo for photo in own.photos if photo.side == TRAIN or not own.trains_on_defects]
    return _drawing_on(replace(inputs, own=own), _mostly_good(photos), merged=True)


def _mostly_good(photos: Sequence[OwnPhoto]) -> list[OwnPhoto]:
    good = [photo for photo in photos if photo.is_good]
    if len(good) >= ENOUGH_GOOD:
        return good
    return good + _spread([photo for photo in photos if not photo.is_good], MAX_DRAWN_ON)


def _drawing_on(inputs: DefectSet, photos: Sequence[OwnPhoto], *, merged: bool) -> DefectSet:
    assert inputs.own is not None
    problems = Problems()
    good: list[GoodPhoto] = []
    for photo in photos if inputs.own.layout == MASKS else _spread(photos, MAX_DRAWN_ON + ENOUGH_GOOD):
        with problems.of(photo.name, "label"):
            good.append(photo.to_draw_on())
    problems.require_none()
    return replace(inputs, good=good, own=replace(inputs.own, merged=merged))


def collection_of(inputs: DefectSet) -> Collection:
    """Return a set's own photos as a collection, all on its training side."""
    photos: dict[str, OwnPhoto] = {}
    for kind, found in (*inputs.defects.items(), *inputs.set_aside.items()):
        for real in found:
            photo = photos.get(real.name) or OwnPhoto(real.name, real.file, real.photo)
            if real.labels:
                photos[real.name] = replace(photo, given=real.labels, label_file=real.mask_name)
            else:
                photos[real.name] = replace(photo, masks={**photo.masks, kind: [*photo.masks.get(kind, ()), real]})
    flawed = list(photos.values())
    good = [OwnPhoto(photo.name, photo.file, photo.read, given=photo.labels) for photo in inputs.good]
    types = dict.fromkeys([*inputs.defects, *(kind for photo in flawed for kind in photo.types)])
    return Collection(
        MASKS, "", [*flawed, *(one for one in good if one.name not in photos)], numbered_classes(list(types))
    )


def _what_was_read(found: Collection) -> str:
    """Say the format, how many photos each side has, and how many labels each class has."""
    sides = Counter(photo.side for photo in found.photos)
    photos = f"{len(found.photos)} {'photo' if len(found.photos) == 1 else 'photos'}"
    if set(sides) != {TRAIN}:
        photos += f" ({', '.join(f'{sides[side]} {name}' for side, name in _SIDE_NAMES.items() if sides[side])})"
    given = Counter(label.kind for photo in found.photos for label in photo.given)
    counts = given + Counter(kind for photo in found.photos for kind in photo.masks)
    classes = ", ".join(f"{one.name} {counts[one.name]}" for one in found.classes if one.number is not None)
    if found.layout == MASKS:
        return f"Read {found.title}: {photos}. Photos by type: {classes}."
    shapes = "boxes" if found.of_boxes else "outlines"
    empty = sum(photo.is_good for photo in found.photos)
    return f"Read {found.title}: {given.total()} {shapes} on {photos}, {empty} with no defect. By type: {classes}."
