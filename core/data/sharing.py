"""Lists the part of a dataset that shows no real defect, for users whose defects are confidential."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError
from . import manifest
from .contents import Contents
from .formats.layout import Entry
from .manifest import MANIFEST


def shareable_files(folder: Path) -> Iterator[tuple[str, Path | bytes]]:
    """Yield the name of each file of such a dataset, with its content or the file that has it.

    A sample that was drawn on a labelled photo shows that photo's defects, and is left out too.
    """
    contents = Contents(folder)
    lines = [line for line in contents.sample_lines() if all(one.get("generated") for one in line.get("labels", ()))]
    if not lines:
        raise InputError(f"Every sample in {folder} also shows real defects. Generate on good photos to share them.")
    good = [*contents.good, *(entry for entry in contents.real() if not entry.defect)]
    entries = [*map(Entry.from_record, lines), *good]
    for entry in entries:
        for name in contents.layout.paths(entry):
            yield name, manifest.inside(folder, name)
    for name, content in contents.layout.index(folder, entries).items():
        yield name, content if isinstance(content, bytes) else b"".join(content)
    # The outline of a reference is the shape of a real defect.
    yield (
        MANIFEST,
        b"".join(manifest.encode({key: line[key] for key in line if key != "reference_outline"}) for line in lines),
    )
