"""A dataset of samples that were made elsewhere. It grows by any samples, types and good photos that it is given."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ..errors import InputError
from . import manifest
from .contents import CONTACT_SHEET, Contents, discarded, is_whole, layout_of
from .export import AUTO, Export
from .files import Store
from .formats.layout import Entry
from .labels import labels_of
from .manifest import MANIFEST, MAX_SAMPLES, SETTINGS, Line
from .out_folder import require_same_job
from .photos import Photo
from .sets import MAX_TYPES, digest
from .split import TRAIN, VAL, splits
from .stored_labels import read_line

_DIGESTS = "sample_digests"  # each type's, by index. They outlast a discarded sample, which so stays away.


class Good(NamedTuple):
    """A good photo. `origin` is the digest of the photo that it is a moved copy of, or else its own."""

    photo: Photo
    origin: str


class Sample(NamedTuple):
    """An image with its label, drawn on good photo number `good`."""

    photo: Photo
    label: Tensor
    good: int


class SavedSamples:
    """Touches the disk only in `add`. A photo, its moved copies and all their samples stay on one side of the split."""

    def __init__(self, folder: Path, export: Export, product: str) -> None:
        self._folder = folder
        self._store = Store(folder)
        self._export = export
        self._product = product
        self._read_settings()

    def add(self, defect: str, samples: Sequence[Sample], good: Sequence[Good]) -> str:
        """Save those of these samples and good photos that the folder lacks, and return a summary for the user."""
        self._with_type(defect)  # refuses a name before any file is made
        with self._store.locked():
            settings = self._with_type(defect)
            layout = layout_of(settings)
            records = [self._good_record(settings, one) for one in good]
            indexes = [_index(settings[_DIGESTS][defect], sample) for sample in samples]
            self._store.put({SETTINGS: manifest.encode(settings, indent=1)})
            for one, record in zip(good, records, strict=True):
                if not is_whole(self._folder, layout, entry := Entry(record["split"], record["image"])):
                    self._store.put(layout.files(entry, one.photo, {}))
            contents = Contents(self._folder)
            done = discarded(self._folder) | {(line["defect"], line["index"]) for line in contents.sample_lines()}
            new = {index: one for index, one in zip(indexes, samples, strict=True) if (defect, index) not in done}
            for index, (photo, label, number) in new.items():
                masks = {defect: label}
                entry = layout.sample(defect, index, records[number]["split"], [defect])
                entry = replace(entry, labels=labels_of(masks, generated=True), size=photo.size)
                line = {"index": index, **entry.record(), "good": records[number]["name"], "object": self._product}
                self._store.put(layout.files(entry, photo, masks))
                self._store.append(MANIFEST, manifest.encode(line))
            entries = contents.sort_manifest(self._store)
            contents.describe(self._store, entries)
        summary = (
            f"Added {len(new)} of {len(samples)} samples. "
            f"The dataset holds {len(entries)} samples and {len(settings['good'])} good photos."
        )
        if layout.needs_validation and all(record["split"] == TRAIN for record in settings["good"]):
            summary += (
                f" Its validation side is still empty, and {settings['format']} needs one: "
                "save samples on another good photo, with a validation share above 0."
            )
        return summary

    def _read_settings(self) -> Line:
        """Return the folder's settings, or those of a new dataset. Refuse a folder that holds anything else."""
        present = manifest.settings(self._folder) or {}
        if "method" in present:
            raise InputError(
                f"{self._folder} holds a dataset from Generate Dataset, to which only that job can add. "
                "Give another folder; nothing was changed."
            )
        name = present.get("format", "plain") if self._export.format == AUTO else self._export.format
        settings = {"object": self._product, "format": name, "defects": {}, "good": [], "shapes": []} | present
        layout = layout_of(settings)
        paths = [MANIFEST, CONTACT_SHEET, *layout.index(self._folder, [])]
        for split in (TRAIN, VAL):
            paths += layout.paths(layout.good("0", split)) + layout.paths(layout.sample("x", 0, split, []))
        require_same_job(self._folder, {"format": name}, sorted({Path(path).parts[0] for path in paths}))
        return settings

    def _with_type(self, defect: str) -> Line:
        """Return the settings with this type in them. A new one comes last, so that no class number changes."""
        settings = self._read_settings()
        if _DIGESTS not in settings:
            settings[_DIGESTS] = self._digests_of_files()
        for key in ("defects", _DIGESTS):
            settings[key].setdefault(defect, [])
        if len(settings["defects"]) > MAX_TYPES:
            raise InputError(f"{self._folder} has {MAX_TYPES} defect types, which is the limit. Give another folder.")
        layout_of(settings)
        return settings

    def _digests_of_files(self) -> dict[str, list[str]]:
        """Read the digests that a dataset from release 0.3.0 does not record."""
        found: dict[str, dict[int, str]] = {}
        for line in Contents(self._folder).sample_lines() if (self._folder / SETTINGS).exists() else ():
            photo, masks, _ = read_line(self._folder, line)
            found.setdefault(line["defect"], {})[line["index"]] = _digest(photo, masks[line["defect"]])
        return {kind: [known.get(index, "") for index in range(max(known) + 1)] for kind, known in found.items()}

    def _good_record(self, settings: Line, good: Good) -> Line:
        """Return a good photo's record, after adding it to the settings if it is new."""
        records = settings["good"]
        own = digest(good.photo.array)
        if known := next((record for record in records if record["digest"] == own), None):
            return known
        sides = {record.get("origin", record["digest"]): record["split"] for record in records}
        split = sides.get(good.origin) or splits([*sides, good.origin], self._export.validation)[-1]
        image = layout_of(settings).good(f"{len(records):05d}", split).image
        name = f"good photo {len(records) + 1}"
        records.append(
            {"name": name, "digest": own, "origin": good.origin, "image": image, "split": split, "allowed": None}
        )
        return records[-1]


def _digest(photo: Photo, label: Tensor) -> str:
    return digest(photo.array, label.numpy())


def _index(digests: list[str], sample: Sample) -> int:
    """Return a sample's index among those of its type, after adding it to them if it is new."""
    own = _digest(sample.photo, sample.label)
    if own not in digests:
        if len(digests) == MAX_SAMPLES:
            raise InputError(f"A dataset holds at most {MAX_SAMPLES} samples of a type. Give another folder.")
        digests.append(own)
    return digests.index(own)
