"""Finding a defect set in a folder: MVTec's layout, photos with masks beside them, or LabelMe files."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from ..errors import InputError
from .labelme import Annotation
from .manifest import MANIFEST, SETTINGS
from .masks import EmptyMaskError, is_mask, read_mask
from .naming import Named, fold
from .photos import SUFFIXES, UNREADABLE, Photo, read_photo, require_within_limit
from .sets import DefectSet, GoodPhoto, MaskFile, RealDefect

MAX_FILES = 250_000
DEFAULT_NAME = "defect"
_SYSTEM = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def find_set(
    folder: Path,
    *,
    name: str = "",
    types: Sequence[str] = (),
    good: Path | None = None,
    fence: Path | None = None,
    testing: bool = False,
) -> DefectSet:
    """`name` is for defects that no folder or label names, and `good` replaces the folder's own good photos.

    With a `fence`, a link that leads out of it is refused. `testing` takes the good photos that are kept for that.
    """
    found = _Folder(folder, fence)
    defects = found.defects(name.strip() or DEFAULT_NAME)
    if not defects:
        raise InputError(
            f"{folder} holds no defect photo with a mask. Put x_mask.png or LabelMe's x.json beside x.jpg, "
            "or use MVTec's layout."
        )
    if unknown := [wanted for wanted in types if wanted not in defects]:
        raise InputError(f"{folder} has no defect type {unknown[0]!r}. It has {', '.join(defects)}.")
    photos = found.good(testing=testing) if good is None else good_photos(good, fence)
    if not photos:
        raise InputError(f"{folder} holds no good photos. Put them in a subfolder named good, or name their folder.")
    chosen = {kind: references for kind, references in defects.items() if not types or kind in types}
    return DefectSet(chosen, photos, notes=found.notes(photos))


def one_defect(photo: Path, mask: Path) -> RealDefect:
    if mask.suffix.lower() != ".json":
        return RealDefect(photo.name, mask.name, partial(_with_mask, photo, mask))
    if (annotation := Annotation.read(mask)) is None:
        raise InputError(f"{mask} is not a LabelMe file. Give one, or a mask that is white on black.")
    return RealDefect(photo.name, mask.name, partial(_with_shapes, photo, annotation, None))


def good_photos(path: Path, fence: Path | None = None, without: Sequence[Path] = ()) -> list[GoodPhoto]:
    """One photo, those directly in a folder or, where it has none, the good photos of the set in it.

    A mask is no good photo, and nor is the photo that it marks.
    """
    if not path.is_dir():
        return [GoodPhoto(path.name, partial(read_photo, path))]
    folder = _Folder(path, fence, deep=False)
    photos = folder.unmarked(folder.photos) if folder.photos else _Folder(path, fence).good()
    unwanted = {file.resolve() for file in without}
    if not (photos := [photo for photo in photos if (path / photo.name).resolve() not in unwanted]):
        raise InputError(f"{path} holds no photos of good parts. Give the folder that they are directly in.")
    return photos


def mask_files(path: Path, fence: Path | None = None) -> list[MaskFile]:
    """One mask, or those directly in a folder."""
    files = [path / file for file in _walk(path, fence, deep=False)] if path.is_dir() else [path]
    masks = [MaskFile(file.name, partial(read_mask, file)) for file in files if file.suffix.lower() in SUFFIXES]
    if not masks:
        raise InputError(f"{path} holds no masks. Give a picture, or the folder that several are directly in.")
    return masks


def with_regions(inputs: DefectSet, path: Path) -> DefectSet:
    """One allowed region for every good photo, or a folder with one for each, by name."""
    masks = mask_files(path)
    if not path.is_dir():
        return inputs.within(masks[0])
    regions = {Named(Path(mask.name)).stem: mask for mask in masks}
    if bare := [photo.name for photo in inputs.good if Named(Path(photo.name)).stem not in regions]:
        raise InputError(f"{path} has no allowed region for {bare[0]}. Give each good photo a mask of its name.")
    return replace(
        inputs, good=[replace(photo, allowed=regions[Named(Path(photo.name)).stem]) for photo in inputs.good]
    )


def type_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def stamp(folder: Path, fence: Path) -> str:
    """Changes when any file in the folder does."""
    files = ((file, (folder / file).stat()) for file in _walk(folder, fence, deep=True))
    return hashlib.sha256(ascii([(file, stat.st_size, stat.st_mtime_ns) for file, stat in files]).encode()).hexdigest()


def _with_mask(file: Path, mask: Path) -> tuple[Photo, Tensor]:
    photo = read_photo(file)
    return photo, read_mask(mask, photo)


def _with_shapes(file: Path | None, annotation: Annotation, label: str | None) -> tuple[Photo, Tensor]:
    photo = annotation.embedded_photo() if file is None else read_photo(file)
    return photo, annotation.mask(photo, label)


def _walk(root: Path, fence: Path | None, *, deep: bool) -> Iterator[Path]:
    """Files by name, relative to `root`. Hidden ones, and datasets that were generated inside it, are skipped."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the photos.")
    seen, count = set(), 0
    for place, folders, files in os.walk(root, followlinks=True):
        here = Path(place)
        if here.resolve() in seen or (here != root and (SETTINGS in files or MANIFEST in files)):
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if deep and not name.startswith(".") and name not in _SYSTEM)
        if (count := count + len(files) + len(folders)) > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES} files. Give the folder of one product's photos.")
        for name in [*folders, *files] if fence else ():
            if fence and (here / name).is_symlink() and not (here / name).resolve().is_relative_to(fence):
                raise InputError(f"{here / name} is a link out of {fence}. Copy the files in instead.")
        visible = (here / name for name in sorted(files) if not name.startswith("."))
        yield from (file.relative_to(root) for file in visible if file.is_file())


class _Folder:
    """A folder's files, sorted into photos and what marks them."""

    def __init__(self, root: Path, fence: Path | None, *, deep: bool = True) -> None:
        self.root = root
        files = [Named(path) for path in _walk(root, fence, deep=deep)]
        self._unreadable = [file for file in files if file.path.suffix.lower() in UNREADABLE]
        pictures = [file for file in files if file.path.suffix.lower() in SUFFIXES]
        if self._unreadable and not pictures:
            raise InputError(f"{root / self._unreadable[0].path} is in a format that cannot be read. Export PNGs.")
        for picture in pictures:
            require_within_limit(root / picture.path)
        masks = {file for file in pictures if file.is_mask} | self._twins(pictures)
        self.photos = [file for file in pictures if file not in masks]
        self._by_stem = defaultdict(list)
        for photo in self.photos:
            self._by_stem[photo.stem].append(photo)
        read = ((file, self._annotation(file)) for file in files if file.path.suffix.lower() == ".json")
        self._annotations = {file: annotation for file, annotation in read if annotation is not None}
        self._owners = {file: self._photo_of(file) for file in files if file in masks or file in self._annotations}
        self._marks: dict[Named | None, list[Named]] = defaultdict(list)
        for mark, owner in self._owners.items():
            self._marks[owner].append(mark)

    def _annotation(self, file: Named) -> Annotation | None:
        """A broken JSON file is a fault only if it has a photo's name."""
        try:
            return Annotation.read(self.root / file.path)
        except InputError:
            if file.stem in self._by_stem:
                raise
            return None

    def _twins(self, pictures: list[Named]) -> set[Named]:
        """Masks that differ from their photos only in the extension, as x.png beside x.jpg."""
        alike = defaultdict(list)
        for file in pictures:
            if not file.is_mask:
                alike[file.path.parent, file.stem].append(file)
        pairs = (files for files in alike.values() if len(files) > 1)
        lossless = (file for files in pairs for file in files if file.path.suffix.lower() not in (".jpg", ".jpeg"))
        return {file for file in lossless if is_mask(self.root / file.path)}

    def _photo_of(self, mark: Named) -> Named | None:
        """The photo with a mask's name and type that shares most folders with it."""
        photos = self._by_stem.get(mark.stem, [])
        if not photos and mark in self._annotations:
            photos = self._by_stem.get(Named(Path(self._annotations[mark].photo_name)).stem, [])
        photos = [photo for photo in photos if not mark.groups or _same(photo.groups, mark.groups)]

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
        found, products = defaultdict(list), set()
        for mark, photo in self._owners.items():
            if photo is not None and photo.in_good_folder:
                continue
            file = None if photo is None else self.root / photo.path
            names = (photo or mark).path.as_posix(), mark.path.as_posix()
            if annotation := self._annotations.get(mark):
                for label in annotation.labels:
                    found[label or default].append(RealDefect(*names, partial(_with_shapes, file, annotation, label)))
            elif photo is not None and file is not None and not any(map(self._annotations.get, self._marks[photo])):
                products.add(photo.groups[:-1] if photo.held_out else ())
                reference = RealDefect(*names, partial(_with_mask, file, self.root / mark.path))
                found[photo.groups[-1] if photo.groups else default].append(reference)
        if len(products - {()}) > 1:
            example = self.root.joinpath(*max(products))
            raise InputError(f"{self.root} holds the sets of several products. Give one, such as {example}.")
        spelling = {fold(kind): kind for kind in sorted(found)}
        merged: dict[str, list[RealDefect]] = defaultdict(list)
        for kind in sorted(found):
            merged[spelling[fold(kind)]] += found[kind]
        return dict(merged)

    def good(self, *, testing: bool = False) -> list[GoodPhoto]:
        """Those kept for testing are otherwise unused, so that a detector can still be judged on them."""
        photos = [photo for photo in self.photos if photo.in_good_folder or photo.called_good]
        return self.unmarked([photo for photo in photos if photo.held_out == testing] or photos)

    def unmarked(self, photos: list[Named]) -> list[GoodPhoto]:
        clean = [photo for photo in photos if all(map(self._is_blank, self._marks.get(photo, ())))]
        return [GoodPhoto(photo.path.as_posix(), partial(read_photo, self.root / photo.path)) for photo in clean]

    def _is_blank(self, mark: Named) -> bool:
        if mark in self._annotations:
            return not self._annotations[mark].shapes
        try:
            read_mask(self.root / mark.path)
        except InputError as error:
            return isinstance(error, EmptyMaskError)
        return False

    def notes(self, good: Sequence[GoodPhoto]) -> list[str]:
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


def _same(first: Sequence[str], second: Sequence[str]) -> bool:
    return list(map(fold, first)) == list(map(fold, second))
