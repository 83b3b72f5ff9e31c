"""Writing a dataset a sample at a time, so that a job can be killed, finished later, or shared by processes."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from . import manifest, merging, stored
from .augment import Augmentation, Move
from .contents import CONTACT_SHEET, Contents, discarded, is_whole
from .encoding import Background, EncodedSample, SampleEncoder
from .export import Export
from .files import Store
from .formats import FORMATS
from .formats.layout import MASKS_BY_TYPE, Entry, Files
from .labels import Label
from .manifest import DISCARDED, MANIFEST, REAL, SETTINGS, Line
from .out_folder import require_apart_from_inputs, require_same_job
from .photos import Photo
from .real_files import RealFiles
from .sets import DefectSet, GoodPhoto, RealDefect
from .split import TRAIN, VAL, held_references, splits

__all__ = ["CONTACT_SHEET", "DatasetWriter", "Export"]


class DatasetWriter:
    """Touches the disk only when given a sample, and adds only to a dataset with the same inputs and settings.

    `inputs` must have been `checked`. Samples are to be drawn from the writer's own `inputs`, which have the depth that
    the format keeps and nothing that is held out, and only on the good photos whose numbers are the keys of `usable`.
    `outlined` gives references that have only boxes the pixel labels that their real images need, unless merged.
    """

    def __init__(
        self,
        folder: Path,
        inputs: DefectSet,
        export: Export,
        product: str,
        augmentation: Augmentation | None = None,
        outlined: Callable[[DefectSet], DefectSet] | None = None,
    ) -> None:
        require_apart_from_inputs(folder, inputs)
        self.folder = folder
        self._store = Store(folder)
        self._export = export
        self._augmentation = augmentation or Augmentation()
        self.format = export.format_for(inputs)
        self.layout = FORMATS[self.format](product, list(inputs.defects))
        self._own: list[merging.OwnImage] = []
        self._real: RealFiles | None = None
        if export.merges(inputs):
            inputs = merging.with_validation_side(inputs, export.validation)
            assert inputs.own is not None
            self.layout = replace(self.layout, classes=inputs.own.classes, merged=True, detection=inputs.own.of_boxes)
            self._own = list(merging.own_images(inputs, self.layout, training=export.real_share > 0))
            self._splits = [TRAIN] * len(inputs.good)
        else:
            self._splits = splits([photo.digest for photo in inputs.good], export.validation)
            held = held_references(inputs, self.layout.usable(self._splits).values())
            defects = {
                kind: [real for real in found if real.photo_digest not in held]
                for kind, found in inputs.defects.items()
            }
            real = replace(inputs, defects=defects)
            real = outlined(real) if outlined else real
            self._real = RealFiles(self._store, self.layout, real, export.real_share, self._augmentation, self._suffix)
        if self.layout.needs_validation and {*self._splits, *(image.photo.side for image in self._own)} == {TRAIN}:
            raise InputError(
                f"The {self.format} format needs a validation set. Give at least two different "
                f"{'photos of each type' if self._own else 'good photos'}, and a validation share above 0."
            )
        self.inputs = inputs
        if not self.layout.keeps_depth:
            self.inputs = replace(inputs, good=[_eight_bit(photo) for photo in inputs.good])
        self.usable = self.layout.usable(self._splits)
        sides = zip(self.inputs.good, self._splits, strict=True)
        backgrounds = [Background(photo.name, split, self._suffix(photo)) for photo, split in sides]
        self.encoder = SampleEncoder(self.layout, backgrounds)
        self._stored = self._stored_inputs()
        self._settings = json.loads(json.dumps(self._export_record() | self._stored.record()))
        self._begun = self._copied = False
        self._require_same_job()

    def describe(self, job: Mapping[str, Any]) -> None:
        """Add to the settings that every sample in the folder must share."""
        # Going through JSON makes them comparable with what the folder holds.
        self._settings = json.loads(json.dumps(job)) | self._settings
        self._require_same_job()

    def sample_lines(self) -> Iterator[Line]:
        """The manifest's line of every sample that is there already."""
        return Contents(self.folder).sample_lines() if (self.folder / MANIFEST).exists() else iter(())

    def done(self) -> set[tuple[str, int]]:
        """The type and index of every sample that is there already."""
        return {(line["defect"], line["index"]) for line in self.sample_lines()}

    def discarded(self) -> set[tuple[str, int]]:
        """The type and index of every sample that is never to be made again."""
        return discarded(self.folder)

    def real_count(self) -> int:
        """The number of real images that the dataset held when it was last closed."""
        return sum(1 for _ in manifest.lines(self.folder, REAL))

    def real_labels(self) -> list[Label]:
        """The user's own labels on the training side of a merged dataset."""
        return [label for image in self._own if image.photo.side == TRAIN for label in image.photo.labels]

    def add(self, sample: EncodedSample) -> None:
        """Save a sample that this writer's `encoder` has encoded.

        The image follows its labels and the manifest line comes last, so no reader ever sees half a sample.
        The inputs are copied after the first sample, so that a user with many photos soon has one to look at.
        """
        self._begin()
        with self._store.locked():
            self._store.put(sample.files)
            self._store.append(MANIFEST, sample.line)
        self._copy_inputs()

    def close(self) -> None:
        """Sort the manifest and write what depends on all the samples, so that the work's order leaves no trace."""
        if not (self.folder / MANIFEST).exists():
            return
        self._begin()
        self._copy_inputs()
        with self._store.locked():
            contents = Contents(self.folder)
            samples = contents.sort_manifest(self._store)
            if self._real:
                self._real.update(samples)
            contents.describe(self._store, samples)

    def _suffix(self, photo: GoodPhoto | RealDefect) -> str:
        """The file type of the images that are made from a photo."""
        as_jpeg = self._export.images == "jpeg" or (self._export.images == "auto" and self.layout.merged and photo.jpeg)
        return ".jpg" if as_jpeg and photo.fits_jpeg else ".png"

    def _stored_inputs(self) -> stored.StoredInputs:
        good = self.inputs.good
        entries: list[Entry | None]
        if self.layout.merged:
            by_name = {image.photo.name: image.entry for image in self._own}
            entries = [by_name.get(photo.name) for photo in good]
            exact = {image.photo.name: image.entry.image for image in self._own if image.is_copy}
        else:
            entries = [self._good_entry(number) for number in range(len(good))]
            references = {real.name for found in self.inputs.defects.values() for real in found}
            exact = {
                photo.name: entry.image
                for number, (photo, entry) in enumerate(zip(good, entries, strict=True))
                if entry
                and entry.image.endswith(".png")
                and self._move(number) == Move()
                and photo.name not in references
            }
        return stored.StoredInputs(self.inputs, entries, self._splits, exact)

    def _export_record(self) -> Line:
        """Return the export's settings, with what else decides the labels of its real images."""
        record = self._export.record() | {"format": self.format, "merged": self.layout.merged}
        if self.layout.merged:
            classes = [one._asdict() for one in self.layout.classes]
            record |= {"detection": self.layout.detection, "classes": classes, "own": merging.digest_of(self._own)}
        elif not any(self.inputs.defects.values()):
            del record["real_share"]  # which means nothing without references
        elif self._export.real_share:
            set_aside = self.inputs.set_aside
            record["set_aside"] = {kind: [defect.digest for defect in found] for kind, found in set_aside.items()}
        return record

    def _require_same_job(self) -> None:
        layout = self.layout
        paths = {MANIFEST, REAL, DISCARDED, CONTACT_SHEET, MASKS_BY_TYPE, stored.INPUTS, *layout.index(self.folder, [])}
        examples = [layout.sample("x", 0, split, ["x"]) for split in set(self._splits)]
        for entry in [layout.good("0", VAL), layout.real("0", ["x"]), *examples]:
            paths.update(layout.paths(entry))
        require_same_job(self.folder, self._settings, sorted({Path(path).parts[0] for path in paths}))

    def _begin(self) -> None:
        """Write the settings and an empty index, if the folder lacks them."""
        if self._begun:
            return
        with self._store.locked():
            self._require_same_job()
            if manifest.settings(self.folder) is None:
                self._store.put({SETTINGS: manifest.encode(self._settings, indent=1)})
            if not (self.folder / MANIFEST).exists():
                self._store.put(self.layout.index(self.folder, []))
        self._begun = True

    def _copy_inputs(self) -> None:
        """Write whatever the folder still lacks of the copies of the inputs, and of the user's photos."""
        if self._copied:
            return
        for name, content in self._stored.copies():
            if not (self.folder / name).exists() or not (self.folder / name).stat().st_size:
                self._put({name: content()})
        for image in self._own:
            if not is_whole(self.folder, self.layout, image.entry):
                self._put(image.files())
        if self.layout.merged:
            self._put(
                {REAL: (manifest.encode(one.entry.record() | {"reference": one.photo.name}) for one in self._own)}
            )
        else:
            for number, photo in enumerate(self.inputs.good):
                if not is_whole(self.folder, self.layout, entry := self._good_entry(number)):
                    self._put(self.layout.files(entry, self._move(number).photo(photo.read()), {}))
        self._copied = True

    def _put(self, files: Files) -> None:
        with self._store.locked():
            self._store.put(files)

    def _good_entry(self, number: int) -> Entry:
        return self.layout.good(f"{number:05d}", self._splits[number]).ending(self._suffix(self.inputs.good[number]))

    def _move(self, number: int) -> Move:
        """A good image is moved as a sample's photo is, or else a detector could learn to tell them by that."""
        return self._augmentation.draw(np.random.default_rng(number))


def _eight_bit(good: GoodPhoto) -> GoodPhoto:
    def read() -> Photo:
        return good.read().eight_bit()

    return replace(good, read=read, white=255)
