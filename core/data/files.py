"""Writing files whole or not at all, from any number of processes."""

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
    """Names to try, so that nothing is replaced: `name`, then `name_2`, and so on."""
    yield name
    yield from (f"{name}{joint}{number}" for number in count(2))


class Store:
    """A folder in which a file has its name only once it is whole. Hold `locked` round every change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._work = folder / WORK
        self._lock = FileLock(self._work / "lock")

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self._work.mkdir(parents=True, exist_ok=True)
            with self._lock:
                try:
                    yield
                finally:
                    for scrap in self._work.glob("*.part"):
                        scrap.unlink()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise InputError(
                f"The disk that holds {self.folder} is full ({error.strerror}). No sample is half-written: "
                "make room, and run the same job again to finish it."
            ) from error

    def put(self, files: Mapping[str, bytes | Iterable[bytes]]) -> None:
        """All are written before the first gets its name, and they get their names in order."""
        moves = []
        for number, (name, content) in enumerate(files.items()):
            scrap = self._work / f"{number}.part"
            with scrap.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            moves.append((scrap, self.folder / name))
        for scrap, target in moves:
            scrap.replace(target)

    def append(self, name: str, line: bytes) -> None:
        """A line that an earlier process left unfinished is dropped first, and so is this one if it fails."""
        with (self.folder / name).open("a+b", buffering=0) as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(end - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                end = file.truncate(file.read().rfind(b"\n") + 1)
            try:
                if file.write(line) < len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            except OSError:
                file.truncate(end)
                raise
