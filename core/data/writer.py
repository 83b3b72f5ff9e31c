"""Writing a dataset, a sample at a time, so that a job can be killed, finished later, or shared by processes."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError
from . import manifest, sheet, stored
from .augment import Augmentation, Move
from .files import Store
from .formats import DEFAULT_FORMAT, FORMATS
from .formats.layout import Entry
from .manifest import MANIFEST, SETTINGS, Line
from .masks import mask_png, read_mask
from .photos import read_photo
from .sets import DefectSet, GoodPhoto
from .split import DEFAULT_VALIDATION, VAL, splits

CONTACT_SHEET = "contact_sheet.png"


@dataclass(frozen=True)
class Export:
    """`validation` is the share of the good photos, and so of the samples, that is kept out of training."""

    format: str = DEFAULT_FORMAT
    validation: float = DEFAULT_VALIDATION


class DatasetWriter:
    """Touches the disk only when given a sample, and adds only to a dataset with the same inputs and settings.

    `inputs` must have been `checked`. Samples are to be drawn on the writer's own `inputs`, and on its `usable` photos.
    """

    def __init__(
        self, folder: Path, inputs: DefectSet, export: Export, product: str, augmentation: Augmentation | None = None
    ) -> None:
        self.folder, self._export, self._store = folder, export, Store(folder)
        self._layout = layout = FORMATS[export.format](product, list(inputs.defects))
        self._augmentation = augmentation if augmentation != Augmentation() else None
        self.inputs = inputs if layout.keeps_depth else replace(inputs, good=[*map(_eight_bit, inputs.good)])
        self._splits = splits([photo.digest for photo in inputs.good], export.validation)
        if layout.needs_validation and VAL not in self._splits:
            raise InputError(
                f"The {export.format} format needs a validation set. Give at least two different good photos, "
                "and a validation share above 0."
            )
        self.usable = layout.usable(self._splits)
        files = [layout.good(f"{number:05d}", split).image for number, split in enumerate(self._splits)]
        self._settings: Line = {**vars(export), **stored.describe(inputs, files, self._splits)}
        self._begun = False
        self._require_own()

    def describe(self, job: Mapping[str, Any]) -> None:
        """Add to the settings that every sample in the folder must share."""
        self._settings = json.loads(json.dumps({**job, **self._settings}))
        self._require_own()

    def done(self) -> set[tuple[str, int]]:
        """The type and index of every sample that is there already."""
        return {(line["defect"], line["index"]) for line in self._whole_lines()}

    def add(self, defect: str, index: int, good: int, sample: sheet.Labelled, record: Mapping[str, Any]) -> None:
        """`good` numbers the sample's photo. The image follows its labels, and the manifest line comes last."""
        self._begin()
        (photo, label), entry = sample, self._layout.sample(defect, index, self._splits[good])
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
            if strips := [*self._strips()]:
                self._store.put({CONTACT_SHEET: sheet.contact_sheet(strips).png()})

    def _require_own(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file. Give a folder to write to.")
        if (present := manifest.settings(self.folder)) is None:
            mine = {MANIFEST, CONTACT_SHEET, stored.INPUTS, *self._layout.index(self.folder, [])}
            for entry in (
                self._layout.good("0", VAL),
                *(self._layout.sample("x", 0, side) for side in {*self._splits}),
            ):
                mine |= {entry.image, entry.mask, *self._layout.beside(entry, None)}
            names = sorted({Path(name).parts[0] for name in mine if name})
            used = [name for name in names if (self.folder / name).exists()]
            if used and manifest.settings(self.folder) is None:  # another process may just have begun
                raise InputError(
                    f"{self.folder} already holds {', '.join(used)}. Give a new folder; nothing was changed."
                )
        elif changed := [key for key, value in self._settings.items() if present.get(key) != value]:
            raise InputError(
                f"{self.folder} holds a dataset that was made with other settings or photos ({', '.join(changed)}). "
                "Give a new folder, or the same settings; nothing was changed."
            )

    def _begin(self) -> None:
        if self._begun:
            return
        with self._store.locked():
            self._require_own()
            if manifest.settings(self.folder) is None:
                self._store.put({SETTINGS: manifest.encode(self._settings, indent=1)})
            self._store.put(self._layout.index(self.folder, []) if not (self.folder / MANIFEST).exists() else {})
        for name, content in stored.copies(self.inputs):
            if not (self.folder / name).exists():
                self._put({name: content()})
        for entry, photo, move in self._good_images():
            if not (self.folder / entry.image).exists():
                self._put({**self._layout.beside(entry, None), entry.image: move.photo(photo.read()).png()})
        self._begun = True

    def _put(self, files: Mapping[str, Any]) -> None:
        with self._store.locked():
            self._store.put(files)

    def _good_images(self) -> Iterator[tuple[Entry, GoodPhoto, Move]]:
        """If only defective images were moved, a detector could learn to tell them by that."""
        for number, (photo, split) in enumerate(zip(self.inputs.good, self._splits, strict=True)):
            yield self._layout.good(f"{number:05d}", split), photo, Move()
            if self._augmentation and (move := self._augmentation.draw(np.random.default_rng(number))) != Move():
                yield self._layout.good(f"{number:05d}_moved", split), photo, move

    def _whole_lines(self) -> Iterator[Line]:
        for line in manifest.lines(self.folder):
            if all(manifest.inside(self.folder, line[key]).exists() for key in ("image", "mask")):
                yield line

    def _sort_manifest(self) -> list[Entry]:
        texts, entries = {}, {}
        for line in self._whole_lines():
            key = line["index"], line["defect"]
            texts[key], entries[key] = manifest.encode(line), Entry(*map(line.__getitem__, Entry._fields))
        self._store.put({MANIFEST: (texts[key] for key in sorted(texts))})
        return [entries[key] for key in sorted(entries)]

    def _strips(self) -> Iterator[Image.Image]:
        """The first few samples of each type, from the files, as a detector will see them."""
        seen: Counter[str] = Counter()
        shown = []
        for line in manifest.lines(self.folder):
            seen[line["defect"]] += 1
            if seen[line["defect"]] <= max(sheet.STRIPS // len(self.inputs.defects), 2):
                shown.append(line)
        good = {photo.name: photo for photo in self.inputs.good}
        for line in sorted(shown, key=lambda line: line["defect"]):
            known = self.inputs.defects[line["defect"]]
            reference = next((real.read() for real in known if real.mask_name == line.get("reference_mask")), None)
            before = Move(**line.get("move", {})).photo(good[line["good"]].read())
            result = read_photo(self.folder / line["image"]), read_mask(self.folder / line["mask"])
            yield sheet.strip(reference, before, result, f"{line['defect']} {line['index']}")


def _eight_bit(photo: GoodPhoto) -> GoodPhoto:
    return replace(photo, read=partial(lambda read: read().eight_bit(), photo.read))
