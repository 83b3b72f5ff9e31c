"""Finds the prompts and tokens that were saved earlier. None is ever replaced: a later one's name gets a number."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..data.files import numbered
from ..data.manifest import SETTINGS

SUFFIX = ".safetensors"


def newest_first(folders: Sequence[Path], keys: Collection[str]) -> list[str]:
    """List the files below these folders that hold a tensor with one of these keys, each by its path in its folder."""
    saved_at = {
        file.relative_to(folder).as_posix(): file.stat().st_mtime_ns
        for folder in folders
        for file in _files(folder)
        if _holds(file, keys)
    }
    return sorted(saved_at, key=saved_at.__getitem__, reverse=True)


def meant(name: str, listed: Sequence[str]) -> str | None:
    """Return the entry of a `newest_first` list that a name stands for, or None if there is none.

    A file's whole name stands for that file. Without the suffix, it stands for the last one saved under that name.
    """
    name = name.strip().replace("\\", "/")
    if name.endswith(SUFFIX):
        return name if name in listed else None
    versions = set(takewhile(listed.__contains__, (stem + SUFFIX for stem in numbered(name))))
    return next((entry for entry in listed if entry in versions), None)


def _files(folder: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder):
        if SETTINGS in names:
            subfolders.clear()  # a dataset, which may hold 100,000 images
        yield from (Path(parent, name) for name in names if name.endswith(SUFFIX))


def _holds(file: Path, keys: Collection[str]) -> bool:
    with suppress(OSError, SafetensorError), safe_open(file, "pt") as tensors:
        return not set(tensors.keys()).isdisjoint(keys)
    return False
