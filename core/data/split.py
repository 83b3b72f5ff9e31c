"""Which good photos are for training, and which for validation."""

from collections.abc import Sequence

TRAIN, VAL = "train", "val"
DEFAULT_VALIDATION, MAX_VALIDATION = 0.2, 0.9


def splits(digests: Sequence[str], validation: float) -> list[str]:
    """A side for each photo. Copies of one photo share theirs.

    Photos are used in turn, so the sides alternate evenly: even a short job has the first for training, and the
    second for validation.
    """
    sides: dict[str, str] = {}
    held = 0
    for number, digest in enumerate(dict.fromkeys(digests)):
        hold = number > 0 and held < validation * number
        sides[digest] = VAL if hold else TRAIN
        held += hold
    return [sides[digest] for digest in digests]
