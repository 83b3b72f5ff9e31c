"""Chooses the real images that a detector trains on beside the samples: the references' photos, repeated and moved."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from .augment import Augmentation, Move
from .masks import union
from .photos import Photo
from .sets import DefectSet, RealDefect

_MAX_DRAWS = 32  # moves that are tried before a copy is left where it is


@dataclass(frozen=True, eq=False)
class RealImage:
    """Copy `number` of the real photo called `name`, with a label for each type of defect that it shows."""

    name: str
    number: int
    photo: Photo
    labels: Mapping[str, Tensor]

    @property
    def label(self) -> Tensor:
        """The union of the labels."""
        return union(self.labels.values())


@dataclass(frozen=True, eq=False)
class RealPhoto:
    """A reference's photo with every mask that is known on it, by type. The same pixels under other names are one."""

    name: str
    digest: str
    masks: Mapping[str, Sequence[RealDefect]]

    def copies(
        self, numbers: Iterable[int], augmentation: Augmentation, *, eight_bit: bool = False
    ) -> Iterator[RealImage]:
        """Yield these copies. Each depends only on the photo, its masks, the augmentation and its own number."""
        labels: dict[str, Tensor] = {}
        for kind, defects in self.masks.items():
            for defect in defects:
                photo, mask = defect.read()
                labels[kind] = labels[kind] | mask if kind in labels else mask
        if eight_bit:
            photo = photo.eight_bit()
        for number in numbers:
            move, moved_labels = self._move(number, augmentation, labels)
            yield RealImage(self.name, number, move.photo(photo), moved_labels)

    def _move(
        self, number: int, augmentation: Augmentation, labels: dict[str, Tensor]
    ) -> tuple[Move, dict[str, Tensor]]:
        """Draw a copy's move, and return it with the moved labels. One that loses a type from the frame is redrawn."""
        rng = np.random.default_rng([int(self.digest, 16), number])
        for _ in range(_MAX_DRAWS):
            move = augmentation.draw(rng)
            moved = {kind: move.label(label) for kind, label in labels.items()}
            if all(label.numpy().any() for label in moved.values()):
                return move, moved
        return Move(), labels


def real_images(
    inputs: DefectSet,
    sample_counts_by_type: Mapping[str, int],
    share: float,
    augmentation: Augmentation | None = None,
) -> Iterator[RealImage]:
    """Yield the real images to train on, given a checked set and how many training samples hold each type."""
    for photo, count in copy_counts(inputs, sample_counts_by_type, share).items():
        if count:
            yield from photo.copies(range(count), augmentation or Augmentation())


def copy_counts(inputs: DefectSet, sample_counts_by_type: Mapping[str, int], share: float) -> dict[RealPhoto, int]:
    """Return how often to repeat each real photo, so that they are about `share` of each type's defect images.

    A type's photos take turns, and each comes at least once unless the share is 0. A copy counts for every type that
    it shows, so a photo of several types is repeated as often as the neediest of them asks.
    """
    photos = real_photos(inputs)
    counts = dict.fromkeys(photos, 1 if share else 0)
    for kind in inputs.defects:
        showing = [photo for photo in photos if kind in photo.masks]
        wanted = round(sample_counts_by_type.get(kind, 0) * share / (1 - share))
        for turn, photo in enumerate(showing):
            turns = len(range(turn, wanted, len(showing)))
            counts[photo] = max(counts[photo], turns)
    return counts


def real_photos(inputs: DefectSet) -> list[RealPhoto]:
    """Return the photos of a checked set's references, less those that show a type which the set has no class for."""
    names: dict[str, str] = {}
    for references in inputs.defects.values():
        for reference in references:
            assert reference.digest, "The set must have been checked."
            names.setdefault(reference.photo_digest, reference.name)
    masks: dict[str, dict[str, list[RealDefect]]] = defaultdict(dict)
    for kind, defects in (*inputs.defects.items(), *inputs.set_aside.items()):
        for defect in defects:
            masks[defect.photo_digest].setdefault(kind, []).append(defect)
    photos = [RealPhoto(name, digest, masks[digest]) for digest, name in names.items()]
    return [photo for photo in photos if photo.masks.keys() <= inputs.defects.keys()]
