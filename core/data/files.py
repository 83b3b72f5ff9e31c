"""Writes files atomically, so that any number of processes can share a folder."""

import errno
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from shutil import rmtree

from filelock import FileLock

from ..errors import InputError

WORK = ".flawsmith"

_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 6.0)  # seconds
_LOCK_SECONDS = 2.0


def patiently[Result](change: Callable[[], Result]) -> Result:
    """Rename, open or remove a file, and try again for about ten seconds if that is refused.

    Windows refuses while any other program has the file open, as a virus scanner does with each new one.
    """
    for pause in _PAUSES:
        with suppress(PermissionError):
            return change()
        time.sleep(pause)
    return change()


def remove(file: Path) -> None:
    """Remove a file if it is there."""
    patiently(lambda: file.unlink(missing_ok=True))


def require_writable(folder: Path) -> None:
    """Refuse a place where a `Store` could not work, before any long work is spent on it. Nothing is left behind."""
    place = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    trial = place / f"{WORK}-{uuid.uuid4().hex[:8]}"
    try:
        trial.mkdir()
    except OSError as error:
        raise InputError(f"Nothing can be written in {place} ({error.strerror}). Give another folder.") from error
    try:
        # Nobody else knows this lock, so failing to get it means that the file system has none.
        with FileLock(trial / "lock", timeout=_LOCK_SECONDS):
            pass
    except (OSError, NotImplementedError) as error:
        raise InputError(
            f"Files cannot be locked in {place}, as on some network shares. "
            "Write to a local disk, and copy the dataset afterwards."
        ) from error
    finally:
        rmtree(trial, ignore_errors=True)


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
        """Hold the folder's lock, remove temporary files afterwards, and explain a full disk or a refusal."""
        try:
            self._work.mkdir(parents=True, exist_ok=True)
            with self._lock:
                try:
                    yield
                finally:
                    for temporary in self._work.glob("*.part"):
                        with suppress(PermissionError):  # the next holder of the lock removes it
                            temporary.unlink()
        except PermissionError as error:
            raise InputError(
                f"{error.filename2 or error.filename} cannot be changed ({error.strerror}). Close any program that has "
                "it open, or check its permissions. Then run the same job again to finish it."
            ) from error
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
        for name, content in files.items():
            temporary = self._work / f"{uuid.uuid4().hex[:8]}.part"  # an earlier one may still be held open
            chunks = [content] if isinstance(content, bytes) else content
            with temporary.open("wb") as file:
                file.writelines(chunks)
            target = self.folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            moves.append((temporary, target))
        for temporary, target in moves:
            patiently(partial(temporary.replace, target))

    def append(self, name: str, line: bytes) -> None:
        """Append a line to a file, leaving only complete lines in it.

        A line that an earlier process left unfinished is dropped first, and so is this one if writing it fails.
        """
        with patiently(lambda: (self.folder / name).open("a+b", buffering=0)) as file:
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
