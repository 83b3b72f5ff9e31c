"""Decides whether a job may write to a folder, and says why not in the user's words."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import manifest
from .files import WORK
from .sets import DefectSet, GoodPhoto, RealDefect

_OTHER_INPUTS = {
    "defects": "other real defects",
    "set_aside": "other real defects",
    "good": "other good photos",
    "shapes": "other target masks",
    "own": "other photos or labels",
    "classes": "other classes",
    "merged": "other photos or labels",
    "detection": "another kind of label",
    "model": "another model",
    "inpainting": "another model",
    "samples": "other samples",
}


def require_apart_from_inputs(folder: Path, inputs: DefectSet) -> None:
    """Refuse one of the user's own folders. Later jobs would take its samples for real photos, or skip its photos."""
    place = folder.resolve()
    if not place.is_dir() or manifest.settings(place) is not None:
        return
    photos: list[GoodPhoto | RealDefect] = [
        *inputs.good,
        *(real for found in inputs.defects.values() for real in found),
    ]
    holds_inputs = place in {parent.resolve() for parent in {photo.file.parent for photo in photos if photo.file}}
    root = inputs.own.root if inputs.own else None
    if holds_inputs or (root and place.is_relative_to(root.resolve()) and any(_own_files(place))):
        raise InputError(f"{folder} holds your own photos or labels. Write to a new folder; nothing was changed.")


def _own_files(folder: Path) -> Iterator[Path]:
    return (path for path in folder.iterdir() if not path.name.startswith(".") and not (path / WORK).exists())


def require_same_job(folder: Path, settings: Mapping[str, Any], names: Iterable[str]) -> None:
    """Refuse a folder that holds any of these `names` already, unless it is a dataset with these settings."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder to write to.")
    # The names are looked for first, because another process writes its settings before any of them.
    used = [name for name in names if (folder / name).exists()]
    present = manifest.settings(folder)
    if present is None:
        if used:
            raise InputError(f"{folder} already holds {', '.join(used)}. Give a new folder; nothing was changed.")
    elif changes := dict.fromkeys(_changes(present, settings)):
        raise InputError(
            f"{folder} holds a dataset that was made with other settings or photos ({'; '.join(changes)}). "
            "Give a new folder, or the same settings; nothing was changed."
        )


def _changes(present: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    for key, value in wanted.items():
        before = present.get(key)
        if before == value:
            continue
        if key in _OTHER_INPUTS:
            yield _OTHER_INPUTS[key]
        elif isinstance(before, dict) and isinstance(value, dict):
            yield from _changes(before, value)
        else:
            yield f"{key} was {'not set' if before is None else before}, and is now {value}"
