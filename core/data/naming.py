"""Compares the names that users give, and makes them safe for files."""

import re
import unicodedata

_NOT_ON_WINDOWS = re.compile(
    r'(con|prn|aux|nul|com[1-9]|lpt[1-9])(\..*)?|.*([<>:"|?*\\\x00-\x1f].*|[. ])', re.IGNORECASE | re.DOTALL
)


def fold(text: str) -> str:
    """Normalise case and Unicode form, so that names which a file system or a person would call the same are equal."""
    return unicodedata.normalize("NFC", text).casefold()


def tidy(name: object) -> str:
    """Return a class's name from a label file on one line, so that names which look the same are the same."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def comma_list(text: str) -> list[str]:
    """Split a comma-separated list into its names."""
    return [name.strip() for name in text.split(",") if name.strip()]


def is_portable(name: str) -> bool:
    """Whether a file can have this name on every system. Windows keeps some for devices, and bars some characters."""
    return not _NOT_ON_WINDOWS.fullmatch(name)


def slug(text: str) -> str:
    """Turn a user's text into one safe part of a file name."""
    safe = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", text))
    safe = safe.strip("_")[:48] or "defect"
    return safe if is_portable(safe) else f"{safe}_"
