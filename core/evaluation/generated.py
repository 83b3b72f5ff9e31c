"""Reads a generated dataset, of any format, as examples."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..data import manifest
from ..data.formats.layout import Entry
from ..data.masks import read_mask
from ..data.photos import read_photo
from ..data.split import TRAIN
from ..data.stored import stored_set
from ..errors import InputError
from . import examples
from .examples import Example, subset

_SHOWN = 12
_SPARE_SHARE = 5  # one good photo in this many is held back, where the dataset has kept none out of training


@dataclass(frozen=True)
class Generated:
    """A dataset's images, from both sides of its split.

    `real` are the real images that it trains on, and `held_out` those of the user's own validation side.
    `references` are the real defects that it was drawn from, and `digests` those of all the photos that it was drawn on.
    """

    samples: Sequence[Example]
    good: Sequence[Example]
    real: Sequence[Example]
    held_out: Sequence[Example]
    references: Sequence[Example]
    digests: Collection[str]
    sample_count: int

    @classmethod
    def read(cls, folder: Path, side: int) -> "Generated":
        lines = list(manifest.lines(folder))
        if not lines:
            raise InputError(
                f"{folder} holds no generated samples. Give the folder that has {manifest.MANIFEST} in it."
            )
        settings = manifest.settings(folder)
        if settings is None:
            raise InputError(
                f"{folder} lacks {manifest.SETTINGS}, which says what it was made from. Restore that file."
            )
        if unknown := [kind for kind, references in settings["defects"].items() if not references]:
            raise InputError(
                f"{folder} does not record the real defects that its samples of {unknown[0]!r} were drawn from, so "
                "they could be scored by mistake. Evaluate a dataset that Generate Dataset or `generate` has made."
            )
        real = list(manifest.lines(folder, manifest.REAL))
        return cls(
            samples=[_sample(folder, line, side) for line in subset(lines)],
            good=[_good(folder, record, side) for record in subset(settings["good"])],
            real=[_real(folder, line, side) for line in subset([line for line in real if line["split"] == TRAIN])],
            held_out=[_real(folder, line, side) for line in subset([line for line in real if line["split"] != TRAIN])],
            references=examples.flawed(stored_set(folder, settings), side),
            digests={record["digest"] for record in settings["good"]},
            sample_count=len(lines),
        )

    def sources(self) -> list[Example]:
        """Return every picture that made the dataset, or that it made. None of them may be scored."""
        return [*self.references, *self.real, *self.good, *self.samples]

    def training(self) -> list[Example]:
        """Return what a detector trains on. If the samples were thinned out, so are the real images."""
        real = subset(self.real, math.ceil(len(self.real) * len(self.samples) / self.sample_count))
        return [*self._training_side(self.samples), *real, *self._training_side(self.good)]

    def real_training(self) -> list[Example]:
        """Return the real photos that a detector could have been trained on without any sample."""
        flawed = self.real if any(example.labels for example in self.real) else [*self.references, *self.real]
        return [*flawed, *self._training_side(self.good)]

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
        return replace(rest, digests=(), sample_count=self.sample_count * len(samples) // len(self.samples)), spare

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


def _sample(folder: Path, line: manifest.Line, side: int) -> Example:
    return replace(_listed(folder, line, side), reference=line.get("reference", ""), drawn_on=line["good"])


def _real(folder: Path, line: manifest.Line, side: int) -> Example:
    return replace(_listed(folder, line, side), name=line["reference"])


def _listed(folder: Path, line: manifest.Line, side: int) -> Example:
    """Read the image that a line of the manifest, or of the list of real images, describes."""
    photo = read_photo(manifest.inside(folder, line["image"]))
    files = Entry.from_record(line).mask_by_type
    labels = {kind: read_mask(manifest.inside(folder, file), photo) for kind, file in files.items()}
    return Example.of(line["image"], photo, labels, side, split=line["split"])


def _good(folder: Path, record: manifest.Line, side: int) -> Example:
    """Read a good photo as it was taken. The dataset's own copy may have been moved."""
    photo = read_photo(manifest.inside(folder, record.get("original", record["image"])))
    return Example.of(record["name"], photo, {}, side, split=record["split"])
