"""What a dataset's folder holds, and the files that describe all of it. Only the folder itself is needed."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from . import dataset_sheet, manifest, sheet
from .collection import DefectClass
from .files import Store, remove
from .formats import FORMATS
from .formats.layout import Entry, Layout
from .manifest import DISCARDED, MANIFEST, REAL, Line

CONTACT_SHEET = "contact_sheet.png"


def layout_of(settings: Line) -> Layout:
    """Return the layout that a dataset's settings describe."""
    classes = [DefectClass(**one) for one in settings.get("classes", ())]
    flags = {key: settings.get(key, False) for key in ("merged", "detection")}
    return FORMATS[settings["format"]](settings.get("object", ""), list(settings["defects"]), classes, **flags)


def is_whole(folder: Path, layout: Layout, entry: Entry) -> bool:
    """Whether all of an image's files are there. None may be empty, but the label file of a photo with no defect."""
    for name in layout.paths(entry):
        file = manifest.inside(folder, name)
        may_be_empty = name == layout.label_file(entry) and not entry.defect
        if not file.is_file() or not (may_be_empty or file.stat().st_size):
            return False
    return True


def discarded(folder: Path) -> set[tuple[str, int]]:
    """The type and index of every sample that the user has discarded."""
    return {(line["defect"], line["index"]) for line in manifest.lines(folder, DISCARDED)}


class Contents:
    def __init__(self, folder: Path) -> None:
        settings = manifest.settings(folder)
        if settings is None:
            raise InputError(f"{folder} is not a dataset. Give the folder that has {manifest.SETTINGS} in it.")
        self.folder = folder
        self.settings = settings
        self.layout = layout_of(settings)

    def sample_lines(self) -> Iterator[Line]:
        """The manifest's lines whose files are still there."""
        gone = discarded(self.folder)
        for line in manifest.lines(self.folder):
            entry = Entry.from_record(line)
            if (line["defect"], line["index"]) not in gone and is_whole(self.folder, self.layout, entry):
                yield line

    @cached_property
    def good(self) -> list[Entry]:
        """The good images. A merged dataset has them among its real ones."""
        if self.layout.merged:
            return []
        return [Entry(photo["split"], photo["image"]) for photo in self.settings["good"]]

    def real(self) -> list[Entry]:
        return [Entry.from_record(line) for line in manifest.lines(self.folder, REAL)]

    def sort_manifest(self, store: Store) -> list[Entry]:
        """Put the manifest in order, less the samples that are gone, and return those left. Hold the store's lock."""
        texts = {}
        entries = {}
        for line in self.sample_lines():
            key = line["index"], line["defect"]
            texts[key] = manifest.encode(line)
            entries[key] = Entry.from_record(line)
        store.put({MANIFEST: (texts[key] for key in sorted(texts))})
        return [entries[key] for key in sorted(entries)]

    def describe(self, store: Store, samples: list[Entry]) -> None:
        """Write the format's own index and the contact sheet. Hold the store's lock."""
        store.put(self.layout.index(self.folder, [*samples, *self.real(), *self.good]))
        if strips := list(dataset_sheet.strips(self.folder, self.settings)):
            store.put({CONTACT_SHEET: sheet.contact_sheet(strips).png()})
        else:
            remove(self.folder / CONTACT_SHEET)
