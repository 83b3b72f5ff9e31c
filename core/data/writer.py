"""Writing a dataset a sample at a time, so that a job can be killed, finished later, or shared by processes."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from ..errors import InputError
from ..settings import Settings, setting
from . import manifest, sheet, stored
from .augment import Augmentation, Move
from .files import Store
from .formats import DEFAULT_FORMAT, FORMATS
from .formats.layout import Entry, Files
from .manifest import MANIFEST, SETTINGS, Line
from .masks import mask_png, read_mask
from .photos import Photo, read_photo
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


class DatasetWriter:
    """Touches the disk only when given a sample, and adds only to a dataset with the same inputs and settings.

    `inputs` must have been `checked`. Samples are to be drawn on the writer's own `inputs`, which have the depth that
    the format keeps, and only on the good photos whose numbers are `usable`.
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
        good_files = [self._layout.good(f"{number:05d}", split).image for number, split in enumerate(self._splits)]
        self._settings: Line = export.record() | stored.describe(inputs, good_files, self._splits)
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

    def add(self, defect: str, index: int, good: int, sample: sheet.Labelled, record: Mapping[str, Any]) -> None:
        """Save a sample that was drawn on good photo number `good`.

        The image follows its labels and the manifest line comes last, so no reader ever sees half a sample.
        """
        self._begin()
        photo, label = sample
        entry = self._layout.sample(defect, index, self._splits[good])
        files = {entry.mask: mask_png(label), **self._layout.beside(entry, label), entry.image: photo.png()}
        line = {"index": index, "image": entry.image, "mask": entry.mask, "split": entry.split, "defect": defect}
        with self._store.locked():
            self._store.put(files)
            self._store.append(MANIFEST, manifest.encode({**line, "good": self.inputs.good[good].name, **record}))

    def close(self) -> None:
        """Sort the manifest and write what describes the whole, so that the order of the work leaves no trace."""
        if not (self.folder / MANIFEST).exists():
            return
        self._begin()
        with self._store.locked():
            entries = self._sort_manifest()
            good = [entry for entry, _, _ in self._good_images()]
            self._store.put(self._layout.index(self.folder, [*entries, *good]))
            if strips := list(self._strips()):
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
        paths = {MANIFEST, CONTACT_SHEET, stored.INPUTS, *self._layout.index(self.folder, [])}
        examples = [self._layout.sample("x", 0, split) for split in set(self._splits)]
        for entry in [self._layout.good("0", VAL), *examples]:
            paths |= {entry.image, entry.mask, *self._layout.beside(entry, None)}
        return sorted({Path(path).parts[0] for path in paths if path})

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
        for name, content in stored.copies(self.inputs):
            if not (self.folder / name).exists():
                self._put({name: content()})
        for entry, photo, move in self._good_images():
            if not (self.folder / entry.image).exists():
                self._put({**self._layout.beside(entry, None), entry.image: move.photo(photo.read()).png()})
        self._begun = True

    def _put(self, files: Files) -> None:
        with self._store.locked():
            self._store.put(files)

    def _good_images(self) -> Iterator[tuple[Entry, GoodPhoto, Move]]:
        """Each good photo as it is and, with augmentation, once more moved.

        If only defective images were moved, a detector could learn to tell them by that.
        """
        for number, (photo, split) in enumerate(zip(self.inputs.good, self._splits, strict=True)):
            yield self._layout.good(f"{number:05d}", split), photo, Move()
            move = self._augmentation.draw(np.random.default_rng(number))
            if move != Move():
                yield self._layout.good(f"{number:05d}_moved", split), photo, move

    def _whole_lines(self) -> Iterator[Line]:
        """The manifest's lines whose files are still there."""
        for line in manifest.lines(self.folder):
            if all(manifest.inside(self.folder, line[key]).exists() for key in ("image", "mask")):
                yield line

    def _sort_manifest(self) -> list[Entry]:
        texts = {}
        entries = {}
        for line in self._whole_lines():
            key = line["index"], line["defect"]
            texts[key] = manifest.encode(line)
            entries[key] = Entry(line["split"], line["image"], line["defect"], line["mask"])
        self._store.put({MANIFEST: (texts[key] for key in sorted(texts))})
        return [entries[key] for key in sorted(entries)]

    def _strips(self) -> Iterator[Image.Image]:
        """The contact sheet's strips: the first few samples of each type, read back as a detector will see them."""
        per_type = max(sheet.STRIPS // len(self.inputs.defects), 2)
        seen: Counter[str] = Counter()
        shown = []
        for line in manifest.lines(self.folder):
            seen[line["defect"]] += 1
            if seen[line["defect"]] <= per_type:
                shown.append(line)
        good = {photo.name: photo for photo in self.inputs.good}
        for line in sorted(shown, key=lambda line: line["defect"]):
            known = self.inputs.defects[line["defect"]]
            reference = next((real.read() for real in known if real.mask_name == line.get("reference_mask")), None)
            before = Move(**line.get("move", {})).photo(good[line["good"]].read())
            result = read_photo(self.folder / line["image"]), read_mask(self.folder / line["mask"])
            yield sheet.strip(reference, before, result, f"{line['defect']} {line['index']}")


def _eight_bit(good: GoodPhoto) -> GoodPhoto:
    def read() -> Photo:
        return good.read().eight_bit()

    return replace(good, read=read)
