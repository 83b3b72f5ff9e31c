"""Writes files atomically, so that any number of processes can share a folder."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from ..errors import InputError

WORK = ".flawsmith"


def numbered(name: str, joint: str = "_") -> Iterator[str]:
    """Yield names to try in turn, so that no existing file is replaced: `name`, then `name_2`, and so on."""
    yield name
    yield from (f"{name}{joint}{number}" for number in count(2))


class Store:
    """A folder in which a file gets its name only once it is complete. Make every change inside `locked`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._work = folder / WORK
        self._lock = FileLock(self._work / "lock")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, remove temporary files afterwards, and report a full disk as an `InputError`."""
        try:
            self._work.mkdir(parents=True, exist_ok=True)
            with self._lock:
                try:
                    yield
                finally:
                    for temporary in self._work.glob("*.part"):
                        temporary.unlink()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise InputError(
                f"The disk that holds {self.folder} is full ({error.strerror}). No sample is half-written: "
                "make room, and run the same job again to finish it."
            ) from error

    def put(self, files: Mapping[str, bytes | Iterable[bytes]]) -> None:
        """Write all the files under temporary names first, then rename them in the order given."""
        moves = []
        for number, (name, content) in enumerate(files.items()):
            temporary = self._work / f"{number}.part"
            chunks = [content] if isinstance(content, bytes) else content
            with temporary.open("wb") as file:
                file.writelines(chunks)
            target = self.folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            moves.append((temporary, target))
        for temporary, target in moves:
            temporary.replace(target)

    def append(self, name: str, line: bytes) -> None:
        """Append a line to a file, leaving only complete lines in it.

        A line that an earlier process left unfinished is dropped first, and so is this one if writing it fails.
        """
        with (self.folder / name).open("a+b", buffering=0) as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(end - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                end = file.read().rfind(b"\n") + 1
                file.truncate(end)
            try:
                if file.write(line) < len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            except OSError:
                file.truncate(end)
                raise
