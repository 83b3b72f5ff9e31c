"""A dataset's records: a manifest line for each sample, the settings that they share, and a list of real images."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..settings import Settings, setting

FORMAT_VERSION = 1
MANIFEST = "manifest.jsonl"
SETTINGS = "flawsmith.json"
REAL = "real.jsonl"
DISCARDED = "discarded.jsonl"

MAX_SAMPLES = 100_000
"""The most samples of one type. Their names have five digits, because readers pair images with masks by sort order."""

Line = dict[str, Any]


class SampleRange(Settings):
    """Which samples of each type one run is to make."""

    count: int = setting(8, "The number of samples of each defect type.", minimum=1, maximum=MAX_SAMPLES)
    start: int = setting(
        0, "The index of the first sample. Use it to share a job between processes.", minimum=0, maximum=MAX_SAMPLES - 1
    )

    def indexes(self) -> range:
        if self.start + self.count > MAX_SAMPLES:
            raise InputError(f"A dataset holds at most {MAX_SAMPLES} samples of a type. Lower the start or the count.")
        return range(self.start, self.start + self.count)


def encode(record: Mapping[str, Any], indent: int | None = None) -> bytes:
    """Write a record as JSON, with the format's version and a final newline."""
    return json.dumps({"format_version": FORMAT_VERSION, **record}, indent=indent).encode() + b"\n"


def decode(text: bytes, file: Path) -> Line:
    """Read a record that `encode` wrote. `file` is only named in errors."""
    try:
        record = json.loads(text)
        version = record["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged, or is not Flawsmith's ({str(error)[:200]}). Restore it from a copy."
        ) from error
    if version != FORMAT_VERSION:
        raise InputError(f"{file} has format version {version}, from a later Flawsmith. Update this one.")
    return record


def lines(folder: Path, name: str = MANIFEST) -> Iterator[Line]:
    """Read a dataset's manifest, or another of its lists. A last line that a killed job left unfinished is skipped."""
    path = folder / name
    if not path.exists():
        return
    with path.open("rb") as file:
        for text in file:
            if text.endswith(b"\n") and text.strip():
                yield decode(text, path)


def settings(folder: Path) -> Line | None:
    """Read what all of a dataset's samples share, or return None if the folder holds no dataset."""
    file = folder / SETTINGS
    return decode(file.read_bytes(), file) if file.exists() else None


def inside(folder: Path, name: str) -> Path:
    """Resolve a path from a workflow or a record, which may be a stranger's, and refuse it if it leaves the folder."""
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"{name!r} lies outside {folder}. Give a path within it, with no links that lead out.")
    return path
