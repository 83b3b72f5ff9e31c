"""A dataset's two records: a line for each sample, and the settings that all of them share."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.jsonl"
SETTINGS = "flawsmith.json"
MAX_SAMPLES = 100_000  # of a type: names have five digits, and readers pair images with masks by sort order

Line = dict[str, Any]


def encode(record: Mapping[str, Any], indent: int | None = None) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **record}, indent=indent).encode() + b"\n"


def decode(text: bytes, file: Path) -> Line:
    try:
        record = json.loads(text)
        version = record["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or is not Flawsmith's ({error!r}). Restore it from a copy.") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{file} has format version {version}, from a later Flawsmith. Update this one.")
    return record


def lines(folder: Path) -> Iterator[Line]:
    """The manifest's lines, less one that was cut short."""
    if (folder / MANIFEST).exists():
        with (folder / MANIFEST).open("rb") as file:
            yield from (decode(text, folder / MANIFEST) for text in file if text.endswith(b"\n") and text.strip())


def settings(folder: Path) -> Line | None:
    file = folder / SETTINGS
    return decode(file.read_bytes(), file) if file.exists() else None


def inside(folder: Path, name: str) -> Path:
    """A path that a workflow or a record gives, which may be a stranger's."""
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"{name!r} lies outside {folder}. Give a path within it, with no links that lead out.")
    return path


def sample_range(start: int, count: int) -> range:
    if start + count > MAX_SAMPLES:
        raise InputError(f"A dataset holds at most {MAX_SAMPLES} samples of a type. Lower the start or the count.")
    return range(start, start + count)
