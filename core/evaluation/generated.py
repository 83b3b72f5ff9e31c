"""Reads a generated dataset, of any format, as examples."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..data import manifest
from ..data.contents import Contents
from ..data.split import TRAIN
from ..data.stored import good_photo, stored_set
from ..data.stored_labels import read_line
from ..errors import InputError
from . import examples
from .examples import Example, subset

_SHOWN = 12
_SPARE_SHARE = 5  # one good photo in this many is held back, where the dataset has kept none out of training


@dataclass(frozen=True)
class Generated:
    """A dataset's images, from both sides of its split.

    `real` are the real images of defects that it trains on, and `held_out` the user's own validation photos.
    `references` are the real defects' photos that it was drawn from or on, and `digests` those of all it was drawn on.
    """

    types: Collection[str]
    samples: Sequence[Example]
    good: Sequence[Example]
    real: Sequence[Example]
    held_out: Sequence[Example]
    references: Sequence[Example]
    digests: Collection[str]
    sample_count: int

    @classmethod
    def read(cls, folder: Path, side: int) -> "Generated":
        settings, lines = _records(folder)
        real_lines = list(manifest.lines(folder, manifest.REAL))
        training = subset([line for line in real_lines if line["split"] == TRAIN])
        real = [_real(folder, line, side) for line in training]
        drawn_on = [
            replace(examples.drawn_on(good_photo(folder, record), side), split=record["split"])
            for record in subset(settings["good"])
        ]
        good = {photo.name: photo for photo in (*real, *drawn_on) if not photo.labels}
        references = examples.flawed(stored_set(folder, settings), side)
        labelled = {photo.name: photo for photo in (*references, *drawn_on) if photo.labels}
        held_out = subset([line for line in real_lines if line["split"] != TRAIN])
        return cls(
            types=list(settings["defects"]),
            samples=[_sample(folder, line, side) for line in subset(lines)],
            good=list(good.values()) if settings.get("merged") else drawn_on,
            real=[photo for photo in real if photo.labels],
            held_out=[_real(folder, line, side) for line in held_out],
            references=list(labelled.values()),
            digests={record["digest"] for record in settings["good"]},
            sample_count=len(lines),
        )

    @property
    def other_types(self) -> set[str]:
        """The types that only the user's own photos in it show."""
        return {kind for photo in (*self.real, *self.held_out) for kind in photo.labels} - set(self.types)

    def sources(self) -> list[Example]:
        """Return every picture that made the dataset, or that it made. None of them may be scored."""
        return [*self.references, *self.real, *self.good, *self.samples]

    def training(self) -> list[Example]:
        """Return what a detector trains on. If the samples were thinned out, so are the real images."""
        real = subset(self.real, math.ceil(len(self.real) * len(self.samples) / self.sample_count))
        return [*self._training_side(self.samples), *real, *self._training_side(self.good)]

    def real_training(self) -> list[Example]:
        """Return the real photos that a detector could have been trained on without any sample."""
        return [*(self.real or self.references), *self._training_side(self.good)]

    def holding_back(self) -> tuple["Generated", list[Example]]:
        """Return the dataset without some good photos and every sample that was drawn on them, and those photos.

        They are the good photos that training does not use, or else a share of those with the fewest samples.
        """
        training = self._training_side(self.good)
        uses = Counter(sample.drawn_on for sample in self._training_side(self.samples))
        spare = [photo for photo in self.good if photo not in training and not uses[photo.name]]
        spare = spare or sorted(self.good, key=lambda photo: uses[photo.name])[: len(self.good) // _SPARE_SHARE]
        names = {photo.name for photo in spare}
        samples = [sample for sample in self.samples if sample.drawn_on not in names]
        if not samples:
            return self, []
        rest = replace(self, samples=samples, good=[photo for photo in self.good if photo.name not in names])
        return replace(rest, sample_count=self.sample_count * len(samples) // len(self.samples)), spare

    def of_one_type(self) -> list[Example]:
        """Return the samples that show what their type looks like, and no other."""
        return [sample for sample in self.samples if len(sample.labels) == 1]

    def beside_references(self) -> list[tuple[Example, Example]]:
        """Return the first few samples of each type, each after the reference that it was drawn from."""
        references = {reference.name: reference for reference in self.references}
        by_type = defaultdict(list)
        for sample in self.samples:
            if sample.reference in references:
                by_type[sample.defect].append((references[sample.reference], sample))
        return [pair for pairs in by_type.values() for pair in pairs[: max(2, _SHOWN // len(by_type))]]

    @staticmethod
    def _training_side(images: Sequence[Example]) -> list[Example]:
        """MVTec's layout has all of its samples on the validation side, and they are then all trained on."""
        return [image for image in images if image.split == TRAIN] or list(images)


def _records(folder: Path) -> tuple[manifest.Line, list[manifest.Line]]:
    """Return a dataset's settings and the lines of the samples that it still has, if it can be evaluated."""
    if not any(manifest.lines(folder)):
        raise InputError(f"{folder} holds no generated samples. Give the folder that has {manifest.MANIFEST} in it.")
    settings = manifest.settings(folder)
    if settings is None:
        raise InputError(f"{folder} lacks {manifest.SETTINGS}, which says what it was made from. Restore that file.")
    if unknown := [kind for kind, references in settings["defects"].items() if not references]:
        raise InputError(
            f"{folder} does not record the real defects that its samples of {unknown[0]!r} were drawn from, so "
            "they could be scored by mistake. Evaluate a dataset that Generate Dataset or `generate` has made."
        )
    if not (lines := list(Contents(folder).sample_lines())):
        raise InputError(f"Every sample of {folder} has been deleted or discarded. Generate more.")
    return settings, lines


def _sample(folder: Path, line: manifest.Line, side: int) -> Example:
    return replace(_listed(folder, line, side), reference=line.get("reference", ""), drawn_on=line["good"])


def _real(folder: Path, line: manifest.Line, side: int) -> Example:
    return replace(_listed(folder, line, side), name=line["reference"])


def _listed(folder: Path, line: manifest.Line, side: int) -> Example:
    """Read the image that a line of the manifest, or of the list of real images, describes."""
    photo, masks, labels = read_line(folder, line)
    own_type_first = dict(sorted(masks.items(), key=lambda item: item[0] != line["defect"]))
    return Example.of(line["image"], photo, own_type_first, side, examples.boxes_of(labels), split=line["split"])
