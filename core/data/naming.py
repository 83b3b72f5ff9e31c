"""What a file's name and folders say about it: whether it is a mask or a good photo, and of which defect type."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

_MASK_WORD = r"(?:mask|gt|label|seg)"
_MASK_STEM = re.compile(rf"(?P<a>.+?)[ _.-]{_MASK_WORD}|(?:mask|gt)[ _.-](?P<b>.+)")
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
    """The same for names that a file system or a person would call the same."""
    return unicodedata.normalize("NFC", text).casefold()


def _word(text: str) -> str:
    return re.sub(r"[ .-]+", "_", fold(text))


def _says_good(pattern: re.Pattern[str], text: str) -> bool:
    return bool(pattern.fullmatch(_word(text))) and not _NOT_GOOD.fullmatch(_word(text))


@dataclass(frozen=True)
class Named:
    """`path` is relative to the set's folder."""

    path: Path

    @property
    def stem(self) -> str:
        """What a photo and its mask have in common."""
        found = _MASK_STEM.fullmatch(fold(self.path.stem))
        return (found["a"] or found["b"]) if found else fold(self.path.stem)

    @property
    def folders(self) -> list[str]:
        return [_word(part) for part in self.path.parent.parts]

    @property
    def is_mask(self) -> bool:
        return self.stem != fold(self.path.stem) or any(map(_MASK_FOLDER.fullmatch, self.folders))

    @property
    def in_good_folder(self) -> bool:
        return any(_says_good(_GOOD_FOLDER, part) for part in self.folders)

    @property
    def called_good(self) -> bool:
        return _says_good(_GOOD_STEM, self.path.stem)

    @property
    def held_out(self) -> bool:
        return any(part in _HELD_OUT for part in self.folders)

    @property
    def groups(self) -> tuple[str, ...]:
        """The folders that the user named, as opposed to those of a layout. The last is the defect's type."""
        layout = _MASK_FOLDER, _STRUCTURE
        parts = self.path.parent.parts
        return tuple(part for part in parts if not any(pattern.fullmatch(_word(part)) for pattern in layout))


def slug(text: str) -> str:
    """Users' text as one safe part of a file name."""
    return re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", text)).strip("_")[:48] or "defect"
