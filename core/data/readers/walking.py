"""Walks a user's folder. A reader opens no file that this did not find, whatever path a label file gives."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from ..files import WORK
from ..manifest import MANIFEST, SETTINGS

MAX_FILES = 250_000
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def walk(root: Path, fence: Path | None, *, deep: bool = True) -> Iterator[Path]:
    """Yield the files in `root` in order of name, as relative paths. `deep` includes those in subfolders.

    Hidden files are skipped, and so is whatever Flawsmith wrote inside `root`. With a `fence`, a link that leads out
    of that folder is refused.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the photos.")
    visited = set()
    count = 0
    for place, folders, files in os.walk(root, followlinks=True):
        here = Path(place)
        is_generated = here != root and (SETTINGS in files or MANIFEST in files or WORK in folders)
        if here.resolve() in visited or is_generated:
            folders.clear()
            continue
        visited.add(here.resolve())
        if deep:
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in SYSTEM_FOLDERS)
        else:
            folders.clear()
        count += len(files) + len(folders)
        if count > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES} files. Give the folder of one product's photos.")
        if fence:
            for name in folders + files:
                _refuse_link_out(here / name, fence)
        below_root = here.relative_to(root)
        for name in sorted(files):
            if not name.startswith(".") and (here / name).is_file():
                yield _require_unicode(below_root / name)


def _refuse_link_out(path: Path, fence: Path) -> None:
    if path.is_symlink() and not path.resolve().is_relative_to(fence):
        raise InputError(f"{path} is a link out of {fence}. Copy the files in instead.")


def _require_unicode(path: Path) -> Path:
    """Refuse a name that no label file could hold, such as an old archive leaves behind."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="replace")
        raise InputError(f"The name {shown} is not in UTF-8. Rename it.") from None
    return path
