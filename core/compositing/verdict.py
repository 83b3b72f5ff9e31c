"""Decides whether a try shows its real defect: it must have changed the photo visibly, and towards that defect."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from torch import Tensor

from ..data.photos import Photo
from . import check
from .check import Labelled
from .signature import Resemblance, Signature, core_of

LEAST_SCORE = 0.4
"""A try is kept only if it went this share of the way from the good surface to the real defect."""

LEAST_COSINE = 0.5
"""A try is kept only if its change points within 60 degrees of the real defect."""

ALIKE = 0.8
"""A kept sample with a lower similarity is unlike its reference: over twice as strong or as weak, or off-colour."""

_FAINTEST = 3 / 255
_LOOSE = 0.25  # a mask is loose if the defect's core fills less than this share of it


class CheckKind(Enum):
    """Which check ran, in the words that the user reads."""

    REFERENCE = "Checked against the real defect's tones and texture."
    VISIBILITY = "Checked only for a visible change, with no real defect to compare."
    NONE = "Not checked against the real defect."


class Kept(NamedTuple):
    """A sample that passed the check, and how it compares with its real defect, if it was compared with one."""

    pixels: Tensor
    label: Tensor
    resemblance: Resemblance | None = None


class ReferenceCheck:
    """Checks tries against one real defect. A verdict depends on that defect and on the try alone.

    `contrast` is the defect's mean difference from its surface.
    """

    def __init__(self, photo: Photo, mask: Tensor, contrast: float) -> None:
        self._signatures = [Signature(photo, mask)]
        self._filled = check.FILLED
        core = core_of(photo, mask)
        core_share = int(core.count_nonzero()) / int(mask.count_nonzero())
        if core_share < _LOOSE:
            # A right try may then redraw all of its mask, or only as much of it as the real defect fills.
            self._signatures.append(Signature(photo, core))
            self._filled = core_share / 2
        self._contrast = contrast

    def least_change(self, strength: float = 1) -> float:
        """Return the least mean change that counts as visible, which is lower if the real defect is faint."""
        return min(max(strength * self._contrast / 2, _FAINTEST), check.VISIBLE)

    def of_try(self, good: Tensor, result: Tensor, claimed: Tensor, strength: float = 1) -> Kept | str:
        """Refine the label of a result that differs from `good` only in `claimed`, or return why it is rejected.

        `strength` is the share of the real defect's contrast that the try was asked to have.
        """
        sample = check.refine_mask(good, result, claimed)
        reason = check.rejection_reason(good, sample, claimed, self.least_change(strength), self._filled)
        return reason or self.of_sample(good, sample, strength)

    def of_sample(self, good: Tensor, sample: Labelled, strength: float = 1) -> Kept | str:
        """Keep a visible change with a refined label if it is towards the real defect, or return why it is not."""
        readings = [signature.compare(good, sample.pixels, sample.label, strength) for signature in self._signatures]
        resemblance = max(readings, key=lambda reading: reading.similarity)
        # Black and white limit how much stronger a defect can be, so asking for more never raises the bar.
        least_score = LEAST_SCORE / max(strength, 1)
        if resemblance.score < least_score or resemblance.cosine < LEAST_COSINE:
            return check.NOT_THE_DEFECT
        return Kept(sample.pixels, sample.label, resemblance)


def of_any_result(
    good: Tensor, result: Tensor, claimed: Tensor, untouched: Tensor | None, reference: ReferenceCheck | None
) -> Kept | str:
    """Check a result that may differ from `good` anywhere, as `check.check` does, and then against the reference.

    With no reference, it can only tell a defect from fresh texture.
    """
    least = check.VISIBLE if reference is None else reference.least_change()
    sample = check.check(good, result, claimed, untouched, least)
    if isinstance(sample, str):
        return sample
    if reference is not None:
        return reference.of_sample(good, sample)
    return check.ONLY_REDRAWN if check.is_only_redrawn(good, sample) else Kept(sample.pixels, sample.label)


def scores_record(resemblances: Sequence[Resemblance]) -> dict[str, list[float]]:
    """Return the manifest keys that hold the score and the similarity of each defect in a sample."""
    return {
        "scores": [round(one.score, 2) for one in resemblances],
        "similarities": [round(one.similarity, 2) for one in resemblances],
    }
