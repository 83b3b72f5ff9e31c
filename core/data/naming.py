"""Tells from a file's name and folders whether it is a mask or a good photo, and of which defect type it is."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

_MASK_WORD = r"(?:mask|gt|label|seg)"
_MASK_STEM = re.compile(rf"(?P<before>.+?)[ _.-]{_MASK_WORD}|(?:mask|gt)[ _.-](?P<after>.+)")
_MASK_FOLDER = re.compile(r"(mask|gt|label|annotation|json|ground_?truth|segmentation(class)?)s?(_?images?)?")
_GOOD_FOLDER = re.compile(r"(.*_)?(good|ok|normal|free|no_?defects?|non_?defective)(_?(image|photo|part|sample)s?)?")
_NOT_GOOD = re.compile(r"(.*_)?(no|not|non|un)_(good|ok|normal)(_.*)?")
_GOOD_STEM = re.compile(r"(.*_)?(good|ok)(_?\d+)?")
_HELD_OUT = ("test", "val", "valid", "validation")
_STRUCTURE = re.compile(
    rf"train|{'|'.join(_HELD_OUT)}|data|(jpeg)?(image|img|photo)s?|"
    r"(defect(ive)?|bad|ng|nok|anomal(y|ie|ous)|abnormal|reference)s?(_?(image|photo)s?)?"
)


def fold(text: str) -> str:
    """Normalise case and Unicode form, so that names which a file system or a person would call the same are equal."""
    return unicodedata.normalize("NFC", text).casefold()


def _word(text: str) -> str:
    """Fold a name and turn its separators into underscores, which is the form that the patterns match."""
    return re.sub(r"[ .-]+", "_", fold(text))


def _is_layout_folder(name: str) -> bool:
    word = _word(name)
    return bool(_MASK_FOLDER.fullmatch(word) or _STRUCTURE.fullmatch(word))


def _says_good(pattern: re.Pattern[str], text: str) -> bool:
    return bool(pattern.fullmatch(_word(text))) and not _NOT_GOOD.fullmatch(_word(text))


@dataclass(frozen=True)
class Named:
    """A file, and what its name and folders say about it. `path` is relative to the set's folder."""

    path: Path

    @property
    def stem(self) -> str:
        """The part of the name that a photo and its mask have in common: "x" for both x.jpg and x_mask.png."""
        found = _MASK_STEM.fullmatch(fold(self.path.stem))
        return (found["before"] or found["after"]) if found else fold(self.path.stem)

    @property
    def folders(self) -> list[str]:
        """The normalised names of the folders that hold the file, outermost first."""
        return [_word(part) for part in self.path.parent.parts]

    @property
    def is_mask(self) -> bool:
        """Whether the file is named as a mask, or lies in a folder of masks."""
        named_as_mask = self.stem != fold(self.path.stem)
        return named_as_mask or any(_MASK_FOLDER.fullmatch(folder) for folder in self.folders)

    @property
    def in_good_folder(self) -> bool:
        """Whether the file lies under a folder with a name such as "good", "ok" or "normal"."""
        return any(_says_good(_GOOD_FOLDER, part) for part in self.folders)

    @property
    def called_good(self) -> bool:
        """Whether the file's own name says that it is good, as good_01.png does."""
        return _says_good(_GOOD_STEM, self.path.stem)

    @property
    def held_out(self) -> bool:
        """Whether the file lies under a test or validation folder."""
        return any(part in _HELD_OUT for part in self.folders)

    @property
    def groups(self) -> tuple[str, ...]:
        """The folders that the user named, as opposed to those of a layout. The last is the defect's type."""
        return tuple(part for part in self.path.parent.parts if not _is_layout_folder(part))


def slug(text: str) -> str:
    """Turn a user's text into one safe part of a file name."""
    safe = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", text))
    return safe.strip("_")[:48] or "defect"
