"""Chooses the real photos to score: never one that a detector learned from, nor a copy of one."""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from ..data.sets import DefectSet
from . import copies, examples
from .examples import Example

MAX_SCORED = 500  # photos of defects, and good photos
_FEW_BOXES = 0.1  # among polygons, this share may well be rectangles


@dataclass(frozen=True)
class Holdout:
    """The `photos` to score. `notes` say which others were left out, and why.

    Labels of the `ignored` types count neither in training nor in scoring.
    """

    photos: Sequence[Example]
    notes: Sequence[str] = ()
    ignored: Set[str] = frozenset()

    @classmethod
    def of(
        cls,
        candidates: Sequence[Example],
        sources: Sequence[Example],
        notes: Sequence[str] = (),
        ignored: Set[str] = frozenset(),
        digests: Collection[str] = (),
    ) -> "Holdout":
        """Leave out the candidates that are among the `sources`, and count a photo once however often it comes.

        `digests` are those of any further sources, which were too many to read.
        """
        known = {*digests, *(source.digest for source in sources)}
        candidates = examples.ignoring(candidates, ignored)
        unknown = [photo for photo in candidates if photo.digest not in known]
        if len(unknown) < len(candidates):
            notes = [
                f"Not scored, since they are in the dataset: {len(candidates) - len(unknown)} of the photos.",
                *notes,
            ]
        originals = copies.originals(unknown, sources)
        notes = [*notes, *(f"Left out: {copy.name} is a copy of {first.name}." for copy, first in originals.items())]
        photos = []
        for what, flawed in (("photos of defects", True), ("good photos", False)):
            unseen = [photo for photo in unknown if photo not in originals and bool(photo.labels) == flawed]
            photos += examples.subset(unseen, MAX_SCORED)
            if len(unseen) > MAX_SCORED:
                notes.append(f"Only {MAX_SCORED} of the {what} were scored, chosen at random.")
        if ignored:
            notes.append(f"These types have no samples, and were not scored: {', '.join(sorted(ignored))}.")
        return cls(photos, notes, ignored)

    def noting(self, *notes: str) -> "Holdout":
        """Return the holdout with these notes before its others."""
        return replace(self, notes=[*notes, *self.notes])

    @property
    def flawed(self) -> list[Example]:
        return [photo for photo in self.photos if photo.labels]

    @property
    def good(self) -> list[Example]:
        return [photo for photo in self.photos if not photo.labels]

    @cached_property
    def as_boxes(self) -> bool:
        """Whether boxes are scored, since the pixels of more than a few defects are unknown."""
        defects = sum(len(photo.defects) for photo in self.photos)
        return sum(len(photo.boxes) for photo in self.photos) > _FEW_BOXES * defects


def held_out_side(inputs: DefectSet) -> DefectSet:
    """Return the user's own validation and test side. Defects, or good photos, of which it has none are all kept."""
    good = [photo for photo in inputs.good if photo.held_out] or inputs.good
    defects = {kind: [defect for defect in found if defect.held_out] for kind, found in inputs.defects.items()}
    defects = {kind: found for kind, found in defects.items() if found}
    return replace(inputs, defects=defects or inputs.defects, good=good)


def read(inputs: DefectSet, side: int) -> list[Example]:
    """Read a checked set's photos: those of its defects, and then the good ones."""
    return [*examples.flawed(inputs, side), *examples.good(inputs, side)]
