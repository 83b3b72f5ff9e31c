"""Compares the names that users give, and makes them safe for files."""

import re
import unicodedata


def fold(text: str) -> str:
    """Normalise case and Unicode form, so that names which a file system or a person would call the same are equal."""
    return unicodedata.normalize("NFC", text).casefold()


def tidy(name: object) -> str:
    """Return a class's name from a label file on one line, so that names which look the same are the same."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def comma_list(text: str) -> list[str]:
    """Split a comma-separated list into its names."""
    return [name.strip() for name in text.split(",") if name.strip()]


def slug(text: str) -> str:
    """Turn a user's text into one safe part of a file name."""
    safe = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", text))
    return safe.strip("_")[:48] or "defect"
