"""Writing a dataset a sample at a time, so that a job can be killed, finished later, or shared by processes."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..errors import InputError
from ..settings import Settings, setting
from . import dataset_sheet, manifest, sheet, stored
from .augment import Augmentation
from .files import Store
from .formats import DEFAULT_FORMAT, FORMATS
from .formats.layout import MASKS_BY_TYPE, Entry, Files, Labels
from .manifest import MANIFEST, REAL, SETTINGS, Line
from .photos import Photo
from .real_files import RealFiles
from .sets import DefectSet, GoodPhoto
from .split import VAL, splits

CONTACT_SHEET = "contact_sheet.png"


class Export(Settings):
    """How a dataset is laid out."""

    format: Literal[tuple(FORMATS)] = setting(  # type: ignore[valid-type]
        DEFAULT_FORMAT,
        "The dataset's layout. plain is images and masks, mvtec is for anomalib, "
        "and coco and yolo are for instance segmentation.",
    )
    validation: float = setting(
        0.2,
        "The share of the good photos that is kept out of training, with the samples drawn on them.",
        minimum=0.0,
        maximum=0.9,
        step=0.05,
    )
    real_share: float = setting(
        0.2,
        "The real defects' photos are repeated on the training side until they are about this share of each type's "
        "defect images. 0 leaves them out.",
        minimum=0.0,
        maximum=0.9,
        step=0.05,
    )


class DatasetWriter:
    """Touches the disk only when given a sample, and adds only to a dataset with the same inputs and settings.

    `inputs` must have been `checked`. Samples are to be drawn on the writer's own `inputs`, which have the depth that
    the format keeps, and only on the good photos whose numbers are the keys of `usable`.
    """

    def __init__(
        self, folder: Path, inputs: DefectSet, export: Export, product: str, augmentation: Augmentation | None = None
    ) -> None:
        self.folder = folder
        self._store = Store(folder)
        self._layout = FORMATS[export.format](product, list(inputs.defects))
        self._augmentation = augmentation or Augmentation()
        self.inputs = inputs
        if not self._layout.keeps_depth:
            self.inputs = replace(inputs, good=[_eight_bit(photo) for photo in inputs.good])
        self._splits = splits([photo.digest for photo in inputs.good], export.validation)
        if self._layout.needs_validation and VAL not in self._splits:
            raise InputError(
                f"The {export.format} format needs a validation set. Give at least two different good photos, "
                "and a validation share above 0."
            )
        self.usable = self._layout.usable(self._splits)
        self._good = [self._good_image(number) for number in range(len(inputs.good))]
        self._real = RealFiles(self._store, self._layout, inputs, export.real_share, self._augmentation)
        self._settings = _export_record(export, inputs) | stored.describe(inputs, self._good)
        self._begun = False
        self._require_own_folder()

    def describe(self, job: Mapping[str, Any]) -> None:
        """Add to the settings that every sample in the folder must share."""
        # Going through JSON makes them comparable with what the folder holds.
        self._settings = json.loads(json.dumps({**job, **self._settings}))
        self._require_own_folder()

    def done(self) -> set[tuple[str, int]]:
        """The type and index of every sample that is there already."""
        return {(line["defect"], line["index"]) for line in self._whole_lines()}

    def real_count(self) -> int:
        """The number of real images that the dataset held when it was last closed."""
        return sum(1 for _ in manifest.lines(self.folder, REAL))

    def add(self, defect: str, index: int, good: int, photo: Photo, labels: Labels, record: Mapping[str, Any]) -> None:
        """Save sample `index` of the type `defect`, drawn on good photo number `good`. It may show other types too.

        The image follows its labels and the manifest line comes last, so no reader ever sees half a sample.
        """
        self._begin()
        types = [kind for kind, label in labels.items() if label.any()]
        entry = self._layout.sample(defect, index, self._splits[good], types)
        files = self._layout.files(entry, photo, labels)
        line = {"index": index, **entry.record(), "good": self.inputs.good[good].name, **record}
        with self._store.locked():
            self._store.put(files)
            self._store.append(MANIFEST, manifest.encode(line))

    def close(self) -> None:
        """Sort the manifest and write what depends on all the samples, so that the work's order leaves no trace."""
        if not (self.folder / MANIFEST).exists():
            return
        self._begin()
        with self._store.locked():
            samples = self._sort_manifest()
            real = self._real.update(samples)
            good = [image.entry for image in self._good]
            self._store.put(self._layout.index(self.folder, [*samples, *real, *good]))
            if strips := list(dataset_sheet.strips(self.folder, self.inputs)):
                self._store.put({CONTACT_SHEET: sheet.contact_sheet(strips).png()})

    def _require_own_folder(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file. Give a folder to write to.")
        # The names are looked for first, because another process writes its settings before any of them.
        used = [name for name in self._top_level_names() if (self.folder / name).exists()]
        present = manifest.settings(self.folder)
        if present is None:
            if used:
                raise InputError(
                    f"{self.folder} already holds {', '.join(used)}. Give a new folder; nothing was changed."
                )
        elif changed := [key for key, value in self._settings.items() if present.get(key) != value]:
            raise InputError(
                f"{self.folder} holds a dataset that was made with other settings or photos ({', '.join(changed)}). "
                "Give a new folder, or the same settings; nothing was changed."
            )

    def _top_level_names(self) -> list[str]:
        """The files and folders that this dataset will have directly in its folder."""
        paths = {MANIFEST, REAL, CONTACT_SHEET, MASKS_BY_TYPE, stored.INPUTS, *self._layout.index(self.folder, [])}
        examples = [self._layout.sample("x", 0, split, ["x"]) for split in set(self._splits)]
        for entry in [self._layout.good("0", VAL), self._layout.real("0", ["x"]), *examples]:
            paths.update(self._layout.paths(entry))
        return sorted({Path(path).parts[0] for path in paths})

    def _begin(self) -> None:
        """Write whatever the folder still lacks of the settings, the copies of the inputs, and the good photos."""
        if self._begun:
            return
        with self._store.locked():
            self._require_own_folder()
            if manifest.settings(self.folder) is None:
                self._store.put({SETTINGS: manifest.encode(self._settings, indent=1)})
            if not (self.folder / MANIFEST).exists():
                self._store.put(self._layout.index(self.folder, []))
        for name, content in stored.copies(self.inputs, self._good):
            if not (self.folder / name).exists():
                self._put({name: content()})
        for photo, entry, move in self._good:
            if not (self.folder / entry.image).exists():
                self._put(self._layout.files(entry, move.photo(photo.read()), {}))
        self._begun = True

    def _put(self, files: Files) -> None:
        with self._store.locked():
            self._store.put(files)

    def _good_image(self, number: int) -> stored.GoodImage:
        """Place a good photo in the dataset, and move it as a sample's photo is moved.

        If more of the defective images were moved than of the good ones, a detector could learn to tell them by that.
        """
        entry = self._layout.good(f"{number:05d}", self._splits[number])
        move = self._augmentation.draw(np.random.default_rng(number))
        return stored.GoodImage(self.inputs.good[number], entry, move)

    def _whole_lines(self) -> Iterator[Line]:
        """The manifest's lines whose files are still there."""
        for line in manifest.lines(self.folder):
            paths = line["image"], line["mask"], *line.get("masks", {}).values()
            if all(manifest.inside(self.folder, path).exists() for path in paths):
                yield line

    def _sort_manifest(self) -> list[Entry]:
        texts = {}
        entries = {}
        for line in self._whole_lines():
            key = line["index"], line["defect"]
            texts[key] = manifest.encode(line)
            entries[key] = Entry.from_record(line)
        self._store.put({MANIFEST: (texts[key] for key in sorted(texts))})
        return [entries[key] for key in sorted(entries)]


def _export_record(export: Export, inputs: DefectSet) -> Line:
    """Return the export's settings, with the digests of the further masks that its real images are labelled with."""
    record = export.record()
    if not any(inputs.defects.values()):
        del record["real_share"]  # which means nothing without references
    elif export.real_share:
        record["set_aside"] = {kind: [defect.digest for defect in found] for kind, found in inputs.set_aside.items()}
    return record


def _eight_bit(good: GoodPhoto) -> GoodPhoto:
    def read() -> Photo:
        return good.read().eight_bit()

    return replace(good, read=read)
