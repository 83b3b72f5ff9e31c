"""Tells from a file's name and folders whether it is a mask or a good photo, its side, and its type of defect."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..naming import comma_list, fold
from ..split import TEST, TRAIN, VAL
from .options import ReadingOptions

_SIDES = {
    TRAIN: r"train(ing|val)?",
    VAL: r"val(id(ation)?)?|eval|dev",
    TEST: r"test(ing)?",
}
_SIDE = rf"(?:{'|'.join(_SIDES.values())})"
_MASK_WORD = r"(?:mask|gt|label|seg)"
_COPY = r"(?: ?\(\d+\)|[ _-]+copy(?: \d+)?)?"  # what a browser or a file manager adds to a second file of one name
_MASK_STEM = re.compile(rf"(?P<before>.+?)[ _.-]{_MASK_WORD}{_COPY}|(?:mask|gt)[ _.-](?P<after>.+)")
_MASKS = r"(mask|gt|label|annotation|ann|json|xml|ground_?truth|segmentation(class)?)s?(_?(images?|dir))?"
_PHOTOS = r"data(set)?|(jpeg)?(image|img|photo)s?(_dir)?"
_MASK_FOLDER = re.compile(rf"({_SIDE}_?)?({_MASKS})(_{_SIDE})?")
_STRUCTURE = re.compile(
    rf"{_SIDE}(_?(\d{{4}}|set|{_PHOTOS}))?|({_PHOTOS})(_{_SIDE})?|"
    r"(defect(ive)?|bad|ng|nok|anomal(y|ie|ous)|abnormal|reference)s?(_?(image|photo)s?)?"
)
_GOOD_FOLDER = re.compile(
    r"(?:(?P<before>.*)_)??(good|ok|normal|free|no_?defects?|non_?defective)(_?(image|photo|part|sample)s?)?"
)
_GOOD_STEM = re.compile(r"(?:(?P<before>.*)_)?(good|ok)(_?\d+)?")
_DOUBT = re.compile(
    r"n|no|not|non|un|ab|ng|nok|never|nicht|pas|maybe|perhaps|possibly|probably|likely|almost|nearly|mostly|semi|half|"
    r"false|fake|looks|seems|unsure|borderline|or"
)
# Photos are often filed by when or where they were taken, and such a folder names no defect.
_OCCASION = re.compile(r"[\d_]+|(batch|lot|run|shift|day|week|cam|camera|line|station|session)_?([\d_]+|[a-z])")
_NONE = "none"


def _word(text: str) -> str:
    """Fold a name and turn its separators into underscores, which is the form that the patterns match."""
    return re.sub(r"[ .-]+", "_", fold(text))


def _stated(names: str, folder: str) -> bool:
    return names.strip() != _NONE and _word(folder) in map(_word, comma_list(names))


def _says_good(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    found = pattern.fullmatch(_word(text))
    doubted = found and any(_DOUBT.fullmatch(word) for word in re.split(r"[\W_]+", found["before"] or ""))
    return None if doubted else found


def side_in(name: str) -> str | None:
    """Return the side that a label file's name mentions, as instances_val2017 does."""
    for word in re.split(r"[\W\d_]+", fold(name)):
        for side, pattern in _SIDES.items():
            if re.fullmatch(pattern, word):
                return side
    return None


@dataclass(frozen=True)
class Named:
    """A file, and what its name and folders say about it. `path` is relative to the set's folder."""

    path: Path
    options: ReadingOptions = field(default_factory=ReadingOptions, compare=False)

    @cached_property
    def name(self) -> str:
        return self.path.as_posix()

    @cached_property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @cached_property
    def stem(self) -> str:
        """The part of the name that a photo and its mask have in common: "x" for both x.jpg and x_mask.png."""
        found = _MASK_STEM.fullmatch(fold(self.path.stem))
        return (found["before"] or found["after"]) if found else fold(self.path.stem)

    @cached_property
    def folders(self) -> list[str]:
        """The normalised names of the folders that hold the file, outermost first."""
        return [_word(part) for part in self.path.parent.parts]

    @property
    def named_as_mask(self) -> bool:
        return self.stem != fold(self.path.stem)

    @property
    def mask_folder(self) -> str | None:
        """The name of the folder of masks or labels that the file lies under."""
        return next(filter(self._holds_masks, self.path.parent.parts), None)

    @property
    def is_mask(self) -> bool:
        return self.named_as_mask or self.mask_folder is not None

    @cached_property
    def good_folder(self) -> Path | None:
        """The folder above the file that has a name such as "good", "ok" or "normal".

        A longer name, such as light_normal, counts only if no folder below it names something else.
        """
        parts = self.path.parent.parts
        for depth, part in enumerate(parts, 1):
            if self.options.good_folders:
                is_good = _stated(self.options.good_folders, part)
            else:
                found = _says_good(_GOOD_FOLDER, part)
                is_last = all(self._is_layout(below) or _OCCASION.fullmatch(_word(below)) for below in parts[depth:])
                is_good = found is not None and (is_last or not found["before"])
            if is_good:
                return Path(*parts[:depth])
        return None

    @property
    def called_good(self) -> bool:
        """Whether the file's own name says that it is good, as good_01.png does, and no folder says otherwise."""
        under_layout_alone = all(side_in(part) or re.fullmatch(_PHOTOS, part) for part in self.folders)
        return not self.options.good_folders and under_layout_alone and bool(_says_good(_GOOD_STEM, self.path.stem))

    @property
    def good_place(self) -> str:
        """The folder that calls the file good, or else the file's own name."""
        return f"{self.good_folder.as_posix()}/" if self.good_folder else self.name

    @cached_property
    def side(self) -> str | None:
        """The side that the file's folders put it on, if they name one."""
        parts = self.path.parent.parts
        sides = [side for part in parts if self._is_layout(part, by_guess=True) and (side := side_in(part))]
        if not self.options.held_out_folders:
            return sides[-1] if sides else None
        if any(_stated(self.options.held_out_folders, part) for part in parts):
            return TEST if TEST in sides else VAL
        return TRAIN

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The folders that the user named, as opposed to those of a layout."""
        return tuple(part for part in self.path.parent.parts if not self._is_layout(part))

    @property
    def type_depth(self) -> int:
        """How many of its `groups` reach down to the one that names its type, or 0 if none does."""
        if self.options.type_level:
            return min(self.options.type_level, len(self.groups))
        telling = [depth for depth, part in enumerate(self.groups, 1) if not _OCCASION.fullmatch(_word(part))]
        return telling[-1] if telling else len(self.groups)

    def _holds_masks(self, folder: str) -> bool:
        if self.options.mask_folders:
            return _stated(self.options.mask_folders, folder)
        return bool(_MASK_FOLDER.fullmatch(_word(folder)))

    def _is_layout(self, folder: str, *, by_guess: bool = False) -> bool:
        stated = not by_guess and _stated(self.options.held_out_folders, folder)
        return stated or self._holds_masks(folder) or bool(_STRUCTURE.fullmatch(_word(folder)))
