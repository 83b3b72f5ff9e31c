"""Decides which good photos are for training, and which for validation."""

from collections.abc import Sequence

TRAIN, VAL, TEST = "train", "val", "test"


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
