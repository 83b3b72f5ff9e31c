"""Takes a sample out of a dataset for good."""

from pathlib import Path

from ..errors import InputError
from . import manifest
from .contents import Contents, discarded
from .files import Store, remove
from .formats.layout import Entry
from .manifest import DISCARDED


def discard(folder: Path, defect: str, index: int) -> None:
    """Remove a sample's files and every mention of them. The job's next run makes one with a new index in its place."""
    contents = Contents(folder)
    store = Store(folder)
    with store.locked():
        lines = [line for line in manifest.lines(folder) if (line["defect"], line["index"]) == (defect, index)]
        is_new = (defect, index) not in discarded(folder)
        if is_new and not lines:
            raise InputError(f"{folder} has no sample {index} of {defect!r}. Give a type and index from its manifest.")
        names = [name for line in lines for name in contents.layout.paths(Entry.from_record(line))]
        files = [manifest.inside(folder, name) for name in reversed(names)]
        if is_new:
            store.append(DISCARDED, manifest.encode({"defect": defect, "index": index}))
        for file in files:
            remove(file)
        contents.describe(store, contents.sort_manifest(store))
