"""Reads label files, and reports all the broken ones together, each in one line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any

from yaml import YAMLError

from ...errors import InputError
from ..sets import first_few

MAX_BYTES = 500_000_000
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    SyntaxError,
    YAMLError,
)


def read_bytes(file: Path) -> bytes:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{file} is over the limit of {MAX_BYTES // 10**6} MB. Export fewer photos, or leave out their image data."
        )
    return file.read_bytes()


def read_lines(file: Path) -> list[str]:
    """Return the lines of a text file that are not blank, without the space round them."""
    return [line.strip() for line in read_bytes(file).decode("utf-8-sig").splitlines() if line.strip()]


def read_json(file: Path) -> Any:
    return json.loads(read_bytes(file))


@contextmanager
def well_formed(file: Path | str, kind: str) -> Iterator[None]:
    """Report whatever error malformed content causes as an `InputError` that names the file and its `kind`."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{file} is not in UTF-8. Save it again with that encoding.") from error
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{file} is not a whole {kind} file ({shorten(cause[:400], 200)}). Mend it, or export it again."
        ) from error


class Problems:
    """Collects the errors of many files, so that the user can mend them all at once."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    @contextmanager
    def of(self, file: Path | str, kind: str) -> Iterator[None]:
        try:
            with well_formed(file, kind):
                yield
        except InputError as error:
            self._lines.append(str(error))

    def require_none(self) -> None:
        if self._lines:
            raise InputError("\n".join(first_few(self._lines)))
