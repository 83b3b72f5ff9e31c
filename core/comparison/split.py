"""Divides a set's real photos into those that recipes and detectors may use, and those that are held back to score."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction

from ..data.checking import checked
from ..data.choosing import collection_of, for_scoring
from ..data.collection import Collection, OwnPhoto
from ..data.sets import DefectSet, RealDefect
from ..data.split import TRAIN
from ..errors import InputError
from ..evaluation import holdout
from ..evaluation.examples import Example, ignoring, subset
from ..evaluation.holdout import Holdout

_REFERENCE_SHARE = Fraction(1, 3)  # as in O2MAG's protocol
_GOOD_SHARE = 4  # one good photo in this many is held back
_MOST_OTHERS = 1000  # training photos that are neither references nor drawn on, since each recipe's dataset has a copy


@dataclass(frozen=True)
class Split:
    """The set that recipes draw from, its photos as `examples` for the baseline, and the photos to score."""

    training: DefectSet
    examples: Sequence[Example]
    holdout: Holdout


def split(inputs: DefectSet, references: int | Fraction, side: int) -> Split:
    """Split a checked set, as `generate` would be given it. Where the user holds photos out, those are scored.

    `references` is how many real defects of each type to train on, or what share. 0 takes the user's whole training
    side or, if they have no split, a third. A photo goes to one side with all of its labels.
    """
    own = inputs.own or collection_of(inputs)
    flawed = [photo for photo in own.photos if inputs.defects.keys() & photo.types]
    held = [photo for photo in flawed if photo.side != TRAIN and own.trains_on_defects]
    usable = [photo for photo in flawed if not held or photo.side == TRAIN]
    if references or not held:
        chosen = _reference_photos(inputs.defects, usable, references or _REFERENCE_SHARE)
        held = held or [photo for photo in usable if photo.name not in chosen]
    else:
        chosen = {photo.name for photo in usable}
    held_good = _held_good(inputs, own)
    withheld = {photo.name for photo in (*flawed, *held_good)} - chosen

    training = _without(inputs, own, withheld)
    assert training.own is not None
    examples = holdout.read(_part(own, training.own.photos), side)
    to_score = _part(own, [*subset(held, 2 * holdout.MAX_SCORED), *subset(held_good, 2 * holdout.MAX_SCORED)])
    ignored = {kind for photo in own.photos for kind in photo.types} - inputs.defects.keys()
    notes = list(dict.fromkeys([*inputs.notes, *to_score.notes]))
    scored = Holdout.of(holdout.read(to_score, side), examples, notes, ignored)
    if not scored.flawed:
        raise InputError(
            "There are too few real defects to tell: each is needed as a reference, so none is left to score. "
            "Add photos of real defects, or ask for fewer references."
        )
    unscored = [kind for kind in inputs.defects if not any(kind in photo.labels for photo in scored.flawed)]
    notes = [f"No real defect of the type {kind!r} was left to score." for kind in unscored]
    return Split(
        training if inputs.own else replace(training, own=None), ignoring(examples, ignored), scored.noting(*notes)
    )


def _reference_photos(
    defects: Mapping[str, Sequence[RealDefect]], usable: Sequence[OwnPhoto], references: int | Fraction
) -> set[str]:
    """Name each type's first photos, as `generate` does. One that a rarer type has taken counts for all it shows."""
    chosen: set[str] = set()
    for kind in sorted(defects, key=lambda kind: len(defects[kind])):
        names = list(dict.fromkeys(defect.name for defect in defects[kind]))
        count = references if references >= 1 else references * sum(kind in photo.types for photo in usable)
        chosen.update(sorted(names, key=lambda name: name not in chosen)[: max(1, int(count))])
    return chosen


def _held_good(inputs: DefectSet, own: Collection) -> list[OwnPhoto]:
    """Return the good photos that the user holds out or, if there are none, a share of the others."""
    drawn_on = {photo.name for photo in inputs.good}
    good = [photo for photo in own.photos if photo.is_good]
    held = [photo for photo in good if photo.side != TRAIN and photo.name not in drawn_on]
    return held or good[_GOOD_SHARE - 1 :: _GOOD_SHARE]


def _without(inputs: DefectSet, own: Collection, names: Set[str]) -> DefectSet:
    """Return the set with none of these photos, and with the rest of its collection all on the training side."""

    def kept(defects: Mapping[str, Sequence[RealDefect]]) -> dict[str, list[RealDefect]]:
        left = {kind: [defect for defect in found if defect.name not in names] for kind, found in defects.items()}
        return {kind: found for kind, found in left.items() if found}

    defects = kept(inputs.defects)
    good = [photo for photo in inputs.good if photo.name not in names]
    if not good:
        raise InputError("Every photo to draw on has to be held back for scoring. Add good photos, or references.")
    used = {photo.name for photo in good} | {defect.name for found in defects.values() for defect in found}
    taken = {*names, *used}
    others = [photo.name for photo in own.photos if photo.side == TRAIN and photo.name not in taken]
    used.update(subset(others, _MOST_OTHERS) if own.merged else ())
    own = replace(own, photos=[photo.on_side(TRAIN) for photo in own.photos if photo.name in used])
    return replace(inputs, defects=defects, good=good, set_aside=kept(inputs.set_aside), own=own)


def _part(own: Collection, photos: Sequence[OwnPhoto]) -> DefectSet:
    return checked(for_scoring(replace(own, photos=photos), ()))
