"""Turns uploaded files into a new folder of inputs, and lists the folders that there are.

Files arrive one at a time in a hidden folder, which is moved into view only when all are there.
So a job never reads a set that still lacks some of its masks.
"""

import shutil
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ..errors import InputError
from . import archives
from .files import WORK, numbered, patiently
from .readers.named import side_in
from .readers.walking import SYSTEM_FOLDERS

MAX_LISTED = 1000
_LISTED_DEPTH = 3
_LOOSE_FILES = "photos"
_ABANDONED_SECONDS = 24 * 3600


def begin(root: Path) -> Path:
    """Return an empty hidden folder within `root` to upload into, and remove those that were abandoned."""
    waiting = _waiting(root)
    waiting.mkdir(parents=True, exist_ok=True)
    for earlier in waiting.iterdir():
        if time.time() - earlier.stat().st_mtime > _ABANDONED_SECONDS:
            shutil.rmtree(earlier, ignore_errors=True)
    upload = Path(tempfile.mkdtemp(dir=waiting)) / _LOOSE_FILES
    upload.mkdir()
    return upload


def finish(root: Path, upload: Path) -> Path:
    """Unpack the archives at the top of an upload, and return it as a new folder directly in `root`.

    A single folder or archive keeps its name, with a number if that is taken. Nothing is ever replaced.
    """
    if upload.parent.parent != _waiting(root) or not upload.is_dir():
        raise InputError("That upload was never begun, or has ended. Upload the files again.")
    try:
        for archive in [file for file in _visible(upload) if file.is_file() and file.suffix.lower() == ".zip"]:
            _unpack_in_place(archive)
        if not any(file.is_file() for file in upload.rglob("*")):
            raise InputError("The upload holds no files. Give photos, a folder of them or a zip archive.")
        folder = _only_folder(upload) or upload
        return _moved(folder, root, folder.name)
    finally:
        shutil.rmtree(upload.parent, ignore_errors=True)


def listed(root: Path) -> list[str]:
    """Return the paths of the folders within `root` that hold anything, by name. The limit drops the deepest."""
    return sorted(folder.relative_to(root).as_posix() for folder in islice(_outermost_first(root), MAX_LISTED))


def _outermost_first(root: Path) -> Iterator[Path]:
    queue = deque([(root, 0)])
    while queue:
        folder, depth = queue.popleft()
        try:
            entries = _visible(folder)
        except PermissionError:
            continue
        if depth and entries:
            yield folder
        if depth < _LISTED_DEPTH:
            inner = (entry for entry in entries if entry.is_dir() and entry.resolve().is_relative_to(root))
            queue.extend((entry, depth + 1) for entry in inner)


def _waiting(root: Path) -> Path:
    return root / WORK / "uploads"


def _visible(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in SYSTEM_FOLDERS
    )


def _free(parent: Path, name: str) -> Path:
    return next(parent / free for free in numbered(name) if not (parent / free).exists())


def _moved(folder: Path, parent: Path, name: str) -> Path:
    return patiently(lambda: folder.rename(_free(parent, name)))


def _only_folder(folder: Path) -> Path | None:
    """Return the one folder that is all that `folder` holds, if that is so."""
    entries = _visible(folder)
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else None


def _unpack_in_place(archive: Path) -> None:
    """Replace an archive by a folder of its name or, if it only wraps one folder, by that one.

    A folder such as train or valid is no wrapper: it is part of the set's layout.
    """
    upload = archive.parent
    unpacked = _free(upload.parent, archive.stem)
    archives.unpack(archive, unpacked)
    patiently(archive.unlink)
    inner = _only_folder(unpacked)
    if inner and (inner.name == archive.stem or not side_in(inner.name)):
        _moved(inner, upload, inner.name)
    else:
        _moved(unpacked, upload, archive.stem)
