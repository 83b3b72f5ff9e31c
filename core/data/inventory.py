"""Sorts a folder's files into photos, masks and LabelMe files, and pairs each mask with its photo."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

from ..errors import InputError
from .labelme import Annotation
from .masks import EmptyMaskError, is_mask, read_mask
from .naming import Named, fold
from .photos import SUFFIXES, UNREADABLE, Photo, read_photo, require_within_limit
from .sets import GoodPhoto, RealDefect


def read_with_mask(file: Path, mask: Path) -> tuple[Photo, Tensor]:
    """Read a photo, and its mask lined up with it."""
    photo = read_photo(file)
    return photo, read_mask(mask, photo)


def read_with_shapes(file: Path | None, annotation: Annotation, label: str | None) -> tuple[Photo, Tensor]:
    """Read a photo, and the mask of its LabelMe shapes with that label, or of all of them for None.

    With no `file`, the photo is the one embedded in the LabelMe file.
    """
    photo = annotation.embedded_photo() if file is None else read_photo(file)
    return photo, annotation.mask(photo, label)


class Inventory:
    """A folder's files, sorted into photos and marks. A mark is a mask image or a LabelMe file."""

    def __init__(self, root: Path, paths: Iterable[Path]) -> None:
        """Sort the files at `paths`, which are relative to `root`."""
        self.root = root
        files = [Named(path) for path in paths]
        self._unreadable = [file for file in files if file.path.suffix.lower() in UNREADABLE]
        pictures = [file for file in files if file.path.suffix.lower() in SUFFIXES]
        if self._unreadable and not pictures:
            raise InputError(f"{root / self._unreadable[0].path} is in a format that cannot be read. Export PNGs.")
        for picture in pictures:
            require_within_limit(root / picture.path)

        masks = {file for file in pictures if file.is_mask} | self._masks_named_like_photos(pictures)
        self.photos = [file for file in pictures if file not in masks]
        self._by_stem = defaultdict(list)
        for photo in self.photos:
            self._by_stem[photo.stem].append(photo)

        self._annotations: dict[Named, Annotation] = {}
        for file in files:
            if file.path.suffix.lower() == ".json" and (annotation := self._annotation(file)):
                self._annotations[file] = annotation

        # Each mark's photo, and each photo's marks. None stands for a photo that is not in the folder.
        self._owners = {file: self._photo_of(file) for file in files if file in masks or file in self._annotations}
        self._marks: dict[Named | None, list[Named]] = defaultdict(list)
        for mark, owner in self._owners.items():
            self._marks[owner].append(mark)

    def _annotation(self, file: Named) -> Annotation | None:
        """Read a JSON file if it is LabelMe's. A broken one is an error only if it has a photo's name."""
        try:
            return Annotation.read(self.root / file.path)
        except InputError:
            if file.stem in self._by_stem:
                raise
            return None

    def _masks_named_like_photos(self, pictures: list[Named]) -> set[Named]:
        """Find the masks whose names differ from their photos' only in the extension, as x.png beside x.jpg."""
        by_name = defaultdict(list)
        for file in pictures:
            if not file.is_mask:
                by_name[file.path.parent, file.stem].append(file)
        masks: set[Named] = set()
        for namesakes in by_name.values():
            if len(namesakes) > 1:
                lossless = [file for file in namesakes if file.path.suffix.lower() not in (".jpg", ".jpeg")]
                masks.update(file for file in lossless if is_mask(self.root / file.path))
        return masks

    def _photo_of(self, mark: Named) -> Named | None:
        """Return the photo that has the mark's name and defect type, and shares the most folders with it."""
        photos = self._by_stem.get(mark.stem, [])
        if not photos and mark in self._annotations:
            photos = self._by_stem.get(Named(Path(self._annotations[mark].photo_name)).stem, [])
        photos = [photo for photo in photos if not mark.groups or _same_names(photo.groups, mark.groups)]

        def nearness(photo: Named) -> tuple[bool, int, bool]:
            shared = len(set(photo.folders) & set(mark.folders))
            return photo.path.parent == mark.path.parent, shared, not photo.in_good_folder

        photos.sort(key=nearness, reverse=True)
        if len(photos) > 1 and nearness(photos[0]) == nearness(photos[1]):
            raise InputError(
                f"In {self.root}, {mark.path} could mark {photos[0].path} or {photos[1].path}. Rename one."
            )
        return photos[0] if photos else None

    def defects(self, default: str) -> dict[str, list[RealDefect]]:
        """Return the real defects by type. `default` is the type of those that no folder or label names.

        A photo that has a LabelMe file takes its defects from that, and its mask images are ignored.
        """
        found = defaultdict(list)
        products = set()
        for mark, photo in self._owners.items():
            if photo is not None and photo.in_good_folder:
                continue
            name = (photo or mark).path.as_posix()
            mask_name = mark.path.as_posix()
            if annotation := self._annotations.get(mark):
                file = None if photo is None else self.root / photo.path
                photo_alone = annotation.embedded_photo if file is None else partial(read_photo, file)
                for label in annotation.labels:
                    read = partial(read_with_shapes, file, annotation, label)
                    found[label or default].append(RealDefect(name, mask_name, read, read_photo=photo_alone))
            elif photo is not None and not self._has_annotation(photo):
                product = photo.groups[:-1]
                if product and photo.held_out:
                    products.add(product)
                kind = photo.groups[-1] if photo.groups else default
                read = partial(read_with_mask, self.root / photo.path, self.root / mark.path)
                photo_alone = partial(read_photo, self.root / photo.path)
                found[kind].append(RealDefect(name, mask_name, read, read_photo=photo_alone))
        if len(products) > 1:
            example = self.root.joinpath(*max(products))
            raise InputError(f"{self.root} holds the sets of several products. Give one, such as {example}.")
        return _merge_spellings(found)

    def _has_annotation(self, photo: Named) -> bool:
        return any(mark in self._annotations for mark in self._marks[photo])

    def good(self, *, testing: bool = False) -> list[GoodPhoto]:
        """Return the good photos for training or, with `testing`, the held-out ones. If there are none, return all.

        Held-out photos are kept out of training so that a detector can still be judged on them.
        """
        photos = [photo for photo in self.photos if photo.in_good_folder or photo.called_good]
        preferred = [photo for photo in photos if photo.held_out == testing]
        return self.unmarked(preferred or photos)

    def unmarked(self, photos: list[Named]) -> list[GoodPhoto]:
        """Return, as good photos, those of `photos` that have no marks or only blank ones."""
        good = []
        for photo in photos:
            if all(self._is_blank(mark) for mark in self._marks.get(photo, ())):
                good.append(GoodPhoto(photo.path.as_posix(), partial(read_photo, self.root / photo.path)))
        return good

    def _is_blank(self, mark: Named) -> bool:
        if mark in self._annotations:
            return not self._annotations[mark].shapes
        try:
            read_mask(self.root / mark.path)
        except InputError as error:
            return isinstance(error, EmptyMaskError)
        return False

    def notes(self, good: Sequence[GoodPhoto]) -> list[str]:
        """Return a line for each file that was left out, saying why. `good` are the good photos in use."""
        used = {photo.name for photo in good}
        unused = [photo for photo in self.photos if photo.path.as_posix() not in used]
        bare = [photo for photo in unused if photo not in self._marks and not photo.in_good_folder]
        marked = [photo for photo in unused if photo in self._marks and photo.in_good_folder]
        strays = [mark for mark in self._marks.get(None, ()) if mark not in self._annotations]
        reasons = (
            (bare, "has no mask, and is not in a folder named good"),
            (marked, "is filed as good, but has a mask"),
            (strays, "is a mask with no photo of its name"),
            (self._unreadable, "is in a format that cannot be read"),
        )
        return [f"Left out: {file.path.as_posix()} {reason}." for files, reason in reasons for file in files]


def _same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    return [fold(name) for name in first] == [fold(name) for name in second]


def _merge_spellings(defects: dict[str, list[RealDefect]]) -> dict[str, list[RealDefect]]:
    """Merge types whose names differ only in case or Unicode form, under the spelling that sorts last."""
    spelling = {fold(kind): kind for kind in sorted(defects)}
    merged: dict[str, list[RealDefect]] = defaultdict(list)
    for kind in sorted(defects):
        merged[spelling[fold(kind)]] += defects[kind]
    return dict(merged)
