"""Divides a set's real photos into those that recipes and detectors may use, and those that are held back to score."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from ..data.sets import DefectSet, GoodPhoto, RealDefect
from ..errors import InputError
from ..evaluation import holdout
from ..evaluation.examples import Example
from ..evaluation.holdout import Holdout

_REFERENCE_SHARE = Fraction(1, 3)  # as in both papers
_GOOD_SHARE = 4  # one good photo in this many is held back


@dataclass(frozen=True)
class Split:
    """The set that recipes draw from, its photos as `examples` for the baseline, and the photos to score."""

    training: DefectSet
    examples: Sequence[Example]
    holdout: Holdout


def split(inputs: DefectSet, references: int | Fraction, side: int) -> Split:
    """Split a checked set. Where the user keeps defects, or good photos, on two sides, that split stands.

    `references` is how many real defects of each type to train on, or what share. 0 takes the user's whole training
    side or, if they have none, a third. A photo goes to one side with all of its labels.
    """
    defects = [defect for found in inputs.defects.values() for defect in found]
    every_photo = {defect.photo_digest for defect in defects}
    held_out = {defect.photo_digest for defect in defects if defect.held_out}
    has_two_sides = set() < held_out < every_photo
    usable = _on(inputs.defects, every_photo - held_out) if has_two_sides else inputs.defects
    if has_two_sides and not references:
        for_training = every_photo - held_out
    else:
        for_training = _reference_photos(usable, references or _REFERENCE_SHARE)
    for_scoring = held_out if has_two_sides else every_photo - for_training

    good, held_good = _good_sides(inputs.good)
    training = _part(inputs, for_training, good)
    examples = holdout.read(training, side)
    scored = Holdout.of(holdout.read(_part(inputs, for_scoring, held_good), side), examples, inputs.notes)
    if not scored.flawed:
        raise InputError(
            "There are too few real defects to tell: each is needed as a reference, so none is left to score. "
            "Add photos of real defects, or ask for fewer references."
        )
    unscored = [kind for kind in inputs.defects if not any(kind in photo.labels for photo in scored.flawed)]
    notes = [f"No real defect of the type {kind!r} was left to score." for kind in unscored]
    return Split(training, examples, replace(scored, notes=[*notes, *scored.notes]))


def _reference_photos(defects: Mapping[str, Sequence[RealDefect]], references: int | Fraction) -> set[str]:
    """Choose each type's first photos, as `generate` does. One that a rarer type has taken counts for all it shows."""
    chosen: set[str] = set()
    for found in sorted(defects.values(), key=len):
        photos = list(dict.fromkeys(defect.photo_digest for defect in found))
        wanted = max(1, int(references if references >= 1 else references * len(photos)))
        chosen.update(sorted(photos, key=lambda photo: photo not in chosen)[:wanted])
    return chosen


def _good_sides(photos: Sequence[GoodPhoto]) -> tuple[list[GoodPhoto], list[GoodPhoto]]:
    held = [photo for photo in photos if photo.held_out]
    if len(held) in (0, len(photos)):
        held = list(photos[_GOOD_SHARE - 1 :: _GOOD_SHARE])
    digests = {photo.digest for photo in held}
    rest = [photo for photo in photos if photo.digest not in digests]
    return (rest, held) if rest else (list(photos), [])


def _part(inputs: DefectSet, photos: Collection[str], good: Sequence[GoodPhoto]) -> DefectSet:
    """Return the set with only these photos, none of which is marked as held out any more."""
    good = [replace(photo, held_out=False) for photo in good]
    return replace(inputs, defects=_on(inputs.defects, photos), good=good, set_aside=_on(inputs.set_aside, photos))


def _on(defects: Mapping[str, Sequence[RealDefect]], photos: Collection[str]) -> dict[str, list[RealDefect]]:
    kept = {
        kind: [replace(defect, held_out=False) for defect in found if defect.photo_digest in photos]
        for kind, found in defects.items()
    }
    return {kind: found for kind, found in kept.items() if found}
