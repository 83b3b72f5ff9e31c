"""Finds defect sets, good photos and masks in the user's folders.

A set may have MVTec's layout, photos with masks beside them, or LabelMe files. This module walks the folders, and
`inventory` works out which file is which.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import InputError
from .inventory import Inventory, read_with_mask, read_with_shapes
from .labelme import Annotation
from .manifest import MANIFEST, SETTINGS
from .masks import read_mask
from .naming import Named
from .photos import SUFFIXES, read_photo
from .sets import DefectSet, GoodPhoto, MaskFile, RealDefect

MAX_FILES = 250_000
DEFAULT_NAME = "defect"
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def find_set(
    folder: Path,
    *,
    name: str = "",
    types: Sequence[str] = (),
    good: Path | None = None,
    fence: Path | None = None,
    testing: bool = False,
) -> DefectSet:
    """Return the defect set in a folder, with only the given `types` if there are any.

    `name` is the type of defects that no folder or label names. `good` replaces the folder's own good photos. With a
    `fence`, a link that leads out of that folder is refused. `testing` takes the good photos that are held out for
    testing instead of those for training.
    """
    found = Inventory(folder, _walk(folder, fence, deep=True))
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
    others = {kind: references for kind, references in defects.items() if kind not in chosen}
    return DefectSet(chosen, photos, notes=found.notes(photos), set_aside=others)


def one_defect(photo: Path, mask: Path) -> RealDefect:
    """Return the real defect in one photo. `mask` is a mask image or a LabelMe file."""
    if mask.suffix.lower() != ".json":
        return RealDefect(photo.name, mask.name, partial(read_with_mask, photo, mask))
    annotation = Annotation.read(mask)
    if annotation is None:
        raise InputError(f"{mask} is not a LabelMe file. Give one, or a mask that is white on black.")
    return RealDefect(photo.name, mask.name, partial(read_with_shapes, photo, annotation, None))


def good_photos(path: Path, fence: Path | None = None, without: Sequence[Path] = ()) -> list[GoodPhoto]:
    """Return the good photos at `path`, except for the files in `without`.

    `path` is one photo, or a folder of photos. If no photo lies directly in the folder, it is read as a defect set, and
    that set's good photos are returned. Masks are skipped, and so are the photos that they mark.
    """
    if not path.is_dir():
        return [GoodPhoto(path.name, partial(read_photo, path))]
    top = Inventory(path, _walk(path, fence, deep=False))
    if top.photos:
        photos = top.unmarked(top.photos)
    else:
        whole_set = Inventory(path, _walk(path, fence, deep=True))
        photos = whole_set.good()
    unwanted = {file.resolve() for file in without}
    photos = [photo for photo in photos if (path / photo.name).resolve() not in unwanted]
    if not photos:
        raise InputError(f"{path} holds no photos of good parts. Give the folder that they are directly in.")
    return photos


def mask_files(path: Path, fence: Path | None = None) -> list[MaskFile]:
    """Return the mask at `path` or, if it is a folder, the masks directly in it."""
    files = [path / file for file in _walk(path, fence, deep=False)] if path.is_dir() else [path]
    masks = [MaskFile(file.name, partial(read_mask, file)) for file in files if file.suffix.lower() in SUFFIXES]
    if not masks:
        raise InputError(f"{path} holds no masks. Give a picture, or the folder that several are directly in.")
    return masks


def with_regions(inputs: DefectSet, path: Path) -> DefectSet:
    """Return the set with a region in which defects are allowed on each good photo.

    `path` is one mask for all the photos, or a folder with a mask for each, matched by name.
    """
    masks = mask_files(path)
    if not path.is_dir():
        return inputs.within(masks[0])
    regions = {Named(Path(mask.name)).stem: mask for mask in masks}
    good = []
    for photo in inputs.good:
        stem = Named(Path(photo.name)).stem
        if stem not in regions:
            raise InputError(f"{path} has no allowed region for {photo.name}. Give each good photo a mask of its name.")
        good.append(replace(photo, allowed=regions[stem]))
    return replace(inputs, good=good)


def type_list(text: str) -> list[str]:
    """Split a comma-separated list of defect types into their names."""
    return [name.strip() for name in text.split(",") if name.strip()]


def stamp(folder: Path, fence: Path) -> str:
    """Return a hash of the files' names, sizes and modification times, which changes when any file does."""
    records = []
    for file in _walk(folder, fence, deep=True):
        stat = (folder / file).stat()
        records.append((file, stat.st_size, stat.st_mtime_ns))
    return hashlib.sha256(ascii(records).encode()).hexdigest()


def _walk(root: Path, fence: Path | None, *, deep: bool) -> Iterator[Path]:
    """Yield the files in `root` in order of name, as relative paths. `deep` includes those in subfolders.

    Hidden files are skipped, and so are datasets that were generated inside `root`.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the photos.")
    visited = set()
    count = 0
    for place, folders, files in os.walk(root, followlinks=True):
        here = Path(place)
        is_generated = here != root and (SETTINGS in files or MANIFEST in files)
        if here.resolve() in visited or is_generated:
            folders.clear()
            continue
        visited.add(here.resolve())
        if deep:
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
        else:
            folders.clear()
        count += len(files) + len(folders)
        if count > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES} files. Give the folder of one product's photos.")
        if fence:
            for name in folders + files:
                _refuse_link_out(here / name, fence)
        for name in sorted(files):
            file = here / name
            if not name.startswith(".") and file.is_file():
                yield file.relative_to(root)


def _refuse_link_out(path: Path, fence: Path) -> None:
    if path.is_symlink() and not path.resolve().is_relative_to(fence):
        raise InputError(f"{path} is a link out of {fence}. Copy the files in instead.")
