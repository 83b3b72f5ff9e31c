"""Unpacks a zip archive that may be a stranger's, and packs a folder into one as a stream."""

import os
import shutil
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from io import BytesIO, RawIOBase
from pathlib import Path, PureWindowsPath
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from ..errors import InputError
from .naming import is_portable
from .readers.walking import MAX_FILES

MAX_UNPACKED_BYTES = 10 * 10**9
_ENCRYPTED = 0x1
_PLAIN_FILE = stat.S_IFREG | 0o644
_CHUNK = 2**20
_INSTEAD = "Unpack it yourself, and upload the folder."


def unpack(archive: Path, folder: Path) -> None:
    """Unpack an archive's files into a new folder. Their names, number and sizes are checked before any is written.

    `zipfile` reads no more of a file than the size that the archive states for it, so a false size gains nothing.
    """
    try:
        with ZipFile(archive) as opened:
            members = [member for member in opened.infolist() if not member.filename.endswith(("/", "\\"))]
            _require_room(archive, members)
            targets = [folder / _safe_path(archive, member) for member in members]
            folder.mkdir()
            for member, target in zip(members, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                with opened.open(member) as source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{archive.name} holds two entries named {Path(error.filename).name}. {_INSTEAD}") from error
    except (BadZipFile, EOFError, NotImplementedError, UnicodeDecodeError, zlib.error) as error:
        raise InputError(f"{archive.name} is damaged, or is no zip archive ({error}). Make it again.") from error


def _require_room(archive: Path, members: list[ZipInfo]) -> None:
    if len(members) > MAX_FILES:
        raise InputError(f"{archive.name} holds {len(members):,} files, and the limit is {MAX_FILES:,}. Upload fewer.")
    size = sum(member.file_size for member in members)
    for room, what in ((MAX_UNPACKED_BYTES, "the limit is"), (shutil.disk_usage(archive).free, "the disk has only")):
        if size > room:
            raise InputError(
                f"{archive.name} unpacks to {size / 1e9:,.1f} GB, and {what} {room / 1e9:,.1f} GB. Upload fewer photos."
            )


def _safe_path(archive: Path, member: ZipInfo) -> Path:
    """Return a member's relative path, or refuse it. Windows' rules apply everywhere, since they are the stricter."""
    path = PureWindowsPath(member.filename)
    if path.anchor or not path.parts or any(":" in part or not part.strip(". ") for part in path.parts):
        problem = "is not a plain path within it"
    elif os.name == "nt" and not all(map(is_portable, path.parts)):
        problem = "is a name that Windows does not allow"
    elif stat.S_ISLNK(member.external_attr >> 16):
        problem = "is a link"
    elif member.flag_bits & _ENCRYPTED:
        problem = "needs a password"
    elif member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile bounds its memory only for these
        problem = "is compressed by a method other than Deflate"
    else:
        return Path(*path.parts)
    raise InputError(f"{archive.name} was not unpacked: {member.filename!r} {problem}. {_INSTEAD}")


class _Pipe(RawIOBase):
    """A file that holds what was written to it only until that is taken."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def packed(folder_name: str, files: Iterable[tuple[str, Path | bytes]]) -> Iterator[bytes]:
    """Yield, in pieces, an archive that unpacks to one folder. Each file has a name, and its content or a path to it.

    Nothing is written to disk, and about one piece is in memory at a time.
    """
    pipe = _Pipe()
    with ZipFile(pipe, "w") as archive:
        for name, content in files:
            member = ZipInfo(f"{folder_name}/{name}", time.localtime()[:6])
            member.compress_type = ZIP_DEFLATED  # some readers refuse a stored file whose size follows its data
            member.external_attr = _PLAIN_FILE << 16
            member.file_size = len(content) if isinstance(content, bytes) else content.stat().st_size
            source = BytesIO(content) if isinstance(content, bytes) else content.open("rb")
            with source, archive.open(member, "w") as target:
                while chunk := source.read(_CHUNK):
                    target.write(chunk)
                    yield pipe.take()
    yield pipe.take()
