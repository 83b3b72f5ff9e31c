"""Decides which good photos and which references are for training, and which for validation."""

from collections.abc import Collection, Sequence

from .sets import DefectSet

TRAIN, VAL, TEST = "train", "val", "test"

_ENOUGH = 5  # of this many photos of a type, one can be spared for validation


def splits(digests: Sequence[str], validation: float) -> list[str]:
    """Return `TRAIN` or `VAL` for each photo's digest. Copies of one photo get the same split.

    Samples follow the splits in this order, so they are interleaved evenly: even a short job has its first sample for
    training, and its second for validation.
    """
    sides: dict[str, str] = {}
    held = 0
    for number, digest in enumerate(dict.fromkeys(digests)):
        if number > 0 and held < validation * number:
            sides[digest] = VAL
            held += 1
        else:
            sides[digest] = TRAIN
    return [sides[digest] for digest in digests]


def held_references(inputs: DefectSet, sides: Collection[str]) -> set[str]:
    """Return the digests of the reference photos that only validation samples use, given the sides drawn on.

    Validation on copies of the very defects that were trained on would flatter a detector.
    A type with too few photos keeps them all for training, and both sides share them.
    """
    if not {TRAIN, VAL} <= set(sides):
        return set()
    by_type = [list(dict.fromkeys(real.photo_digest for real in found)) for found in inputs.defects.values()]
    needed = {digest for photos in by_type if len(photos) < _ENOUGH for digest in photos}
    held: set[str] = set()
    for photos in by_type:
        free = [digest for digest in reversed(photos) if digest not in needed | held]
        held.update(free[: max(len(photos) // _ENOUGH - len(held.intersection(photos)), 0)])
        needed.update(digest for digest in photos if digest not in held)
    return held
