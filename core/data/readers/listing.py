"""A folder's files, sorted by kind, and the ways in which a label file may name one of its photos."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..collection import OwnPhoto
from ..labels import Label
from ..naming import fold, tidy
from ..photos import SUFFIXES, UNREADABLE, Header, UnreadableError, read_header, read_photo
from ..split import TRAIN
from .labelme import Annotation
from .named import Named, side_in
from .options import ReadingOptions
from .text import Problems, read_bytes, read_json, read_lines, well_formed

_LABEL_KEYS = (b'"shapes"', b'"annotations"', b'"images"', b'"categories"')
_LABEL_FILE = re.compile(r"annotation|coco|instances|(^|/)(train|val|valid|test)\.json")
_SPLIT_LIST = re.compile(r"train|val|valid|validation|test")
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt", "labelmap.txt", "_darknet.labels", "obj.names")


def path_parts(text: str) -> list[str]:
    """Split a path from a label file, which may come from another system, into its folded names."""
    return [fold(part) for part in re.split(r"[\\/]", text) if part not in ("", ".", "..")]


class Listing:
    """The files at `paths`, which are relative to `root`. Broken ones are gathered in `problems`."""

    def __init__(self, root: Path, paths: Iterable[Path], options: ReadingOptions | None = None) -> None:
        self.root = root
        self.options = options or ReadingOptions()
        self.problems = Problems()
        self.files = [Named(path, self.options) for path in paths]
        self.unreadable = self.ending(*UNREADABLE)
        self.pictures = self.ending(*SUFFIXES)
        if self.unreadable and not self.pictures:
            raise InputError(f"{root / self.unreadable[0].path} is in a format that cannot be read. Export PNGs.")
        self._headers = {picture: self._read_header(picture) for picture in self.pictures}
        self.labelme: dict[Named, Annotation] = {}
        self.coco: dict[Named, dict[str, Any]] = {}
        for file in self.ending(".json"):
            with self.problems.of(root / file.path, "LabelMe or COCO"):
                self._read_json(file)

    def ending(self, *suffixes: str) -> list[Named]:
        return [file for file in self.files if file.suffix in suffixes]

    def _read_header(self, picture: Named) -> Header | str:
        """A picture that is too large is refused at once. One that is broken matters only if it is used."""
        try:
            return read_header(self.root / picture.path)
        except UnreadableError as error:
            return str(error)

    def header(self, picture: Named) -> Header:
        header = self._headers[picture]
        if isinstance(header, str):
            raise UnreadableError(header)
        return header

    def _read_json(self, file: Named) -> None:
        """A broken JSON file is an error only if it has a photo's name, or looks like a label file."""
        path = self.root / file.path
        try:
            content = read_json(path)
        except InputError:
            raise
        except (ValueError, RecursionError):
            is_named_so = fold(file.path.stem) in self.by_stem or _LABEL_FILE.search(fold(file.name))
            if is_named_so or any(key in read_bytes(path) for key in _LABEL_KEYS):
                raise
            return
        if isinstance(content, dict) and "shapes" in content:
            self.labelme[file] = Annotation.of(path, content)
        elif isinstance(content, dict) and "images" in content and "categories" in content:
            self.coco[file] = content

    @cached_property
    def by_stem(self) -> dict[str, list[Named]]:
        """The pictures, by their folded names without the extension."""
        found = defaultdict(list)
        for picture in self.pictures:
            found[fold(picture.path.stem)].append(picture)
        return dict(found)

    def namesake(self, label_file: Named) -> Named | None:
        """Return the photo that has a label file's own name."""
        return self._nearest(self.by_stem.get(fold(label_file.path.stem), []), label_file, [])

    def named(self, text: str, label_file: Named) -> Named | None:
        """Return the photo that a path in a label file means. Only the folder's own photos are considered."""
        parts = path_parts(text)
        if not parts:
            return None
        candidates = self.by_stem.get(Path(parts[-1]).stem) or self.by_stem.get(parts[-1], [])
        return self._nearest(candidates, label_file, parts)

    def _nearest(self, candidates: Sequence[Named], label_file: Named, parts: Sequence[str]) -> Named | None:
        """Choose among photos of one name: by the path given, then by their side, and then by their folders."""
        side = label_file.side or (side_in(label_file.path.stem) if parts else None)
        if len(candidates) > 1:
            candidates = [photo for photo in candidates if not photo.is_mask] or candidates

        def nearness(photo: Named) -> tuple[int, bool, bool, int, int]:
            pairs = zip(reversed(parts), reversed(path_parts(photo.name)), strict=False)
            same_end = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            shared = len(set(photo.folders) & set(label_file.folders))
            beside = photo.path.parent == label_file.path.parent
            return same_end, beside, photo.side == side, shared, -len(photo.groups)

        ranked = sorted(candidates, key=nearness, reverse=True) if len(candidates) > 1 else candidates
        if len(ranked) > 1 and nearness(ranked[0]) == nearness(ranked[1]):
            raise InputError(
                f"In {self.root}, {label_file.name} could mark {ranked[0].name} or {ranked[1].name}. Rename one."
            )
        return ranked[0] if ranked else None

    @cached_property
    def split_lists(self) -> list[Named]:
        """Files such as train.txt and val.txt, which list each side's photos in VOC's and Darknet's layouts."""
        lists = [file for file in self.ending(".txt") if _SPLIT_LIST.fullmatch(fold(file.path.stem))]
        return [file for file in lists if fold(file.path.stem) not in self.by_stem]

    def listed_in(self, file: Named) -> list[Named]:
        with well_formed(self.root / file.path, "list"):
            found = [self.named(line, file) for line in read_lines(self.root / file.path)]
        return [photo for photo in found if photo]

    @cached_property
    def _listed_sides(self) -> dict[Named, str | None]:
        sides: dict[Named, str | None] = {}
        # A photo that is listed twice is held out.
        for file in sorted(self.split_lists, key=lambda file: side_in(file.path.stem) != TRAIN):
            sides |= dict.fromkeys(self.listed_in(file), side_in(file.path.stem))
        return sides

    def side(self, photo: Named, stated: str | None = None) -> str:
        """Return a photo's side: by the user's option, as its label file has `stated`, by a list, or by its folder."""
        if self.options.held_out_folders:
            return photo.side or TRAIN
        return stated or self._listed_sides.get(photo) or photo.side or TRAIN

    @cached_property
    def class_lists(self) -> list[Named]:
        return [file for file in self.files if fold(file.path.name) in _CLASS_LISTS or file.suffix == ".names"]

    def listed_classes(self) -> list[str]:
        """The lines of the folder's list of classes. If it has several, each must be the start of the longest."""
        lists = {}
        for file in self.class_lists:
            with well_formed(self.root / file.path, "class list"):
                lists[file] = [tidy(line) for line in read_lines(self.root / file.path) if not line.startswith("#")]
        longest = max(lists, key=lambda file: len(lists[file]), default=None)
        if longest is None:
            return []
        for file, names in lists.items():
            if names != lists[longest][: len(names)]:
                raise InputError(f"In {self.root}, {file.name} and {longest.name} list different classes. Keep one.")
        return lists[longest]

    def own_photo(
        self, photo: Named, labels: Sequence[Label] = (), label_file: Named | None = None, side: str | None = None
    ) -> OwnPhoto:
        file = self.root / photo.path
        source = label_file.name if label_file else ""
        return OwnPhoto(photo.name, file, partial(read_photo, file), self.side(photo, side), labels, source)

    def seen(self) -> str:
        """Say what kinds of file the folder holds, for a user whose layout was not understood."""
        counts = Counter((file.suffix or "other", file.path.parent.as_posix()) for file in self.files)
        kinds = [
            f"{count} {suffix} {'at its top' if folder == '.' else f'in {folder}'}"
            for (suffix, folder), count in counts.most_common(8)
        ]
        return ", ".join(kinds) + (", and more" if len(counts) > len(kinds) else "") or "no files"
