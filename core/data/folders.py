"""Finds defect sets, good photos and masks in the user's folders. The readers work out which file is which."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from ..errors import InputError
from . import choosing
from .collection import OwnPhoto, labelled_defect
from .manifest import SETTINGS
from .masks import read_mask, read_region
from .photos import SUFFIXES, read_photo
from .readers import read_collection
from .readers.inventory import Inventory, read_with_mask, read_with_shapes
from .readers.labelme import Annotation
from .readers.listing import Listing
from .readers.named import Named
from .readers.options import ReadingOptions
from .readers.walking import walk
from .sets import DefectSet, GoodPhoto, MaskFile, RealDefect
from .split import TRAIN

DEFAULT_NAME = "defect"


def find_set(
    folder: Path,
    *,
    name: str = "",
    types: Sequence[str] = (),
    good: Path | None = None,
    fence: Path | None = None,
    testing: bool = False,
    options: ReadingOptions | None = None,
) -> DefectSet:
    """Return the defect set in a folder, with only the given `types` if there are any.

    `name` is the type of defects that no folder or label names. `good` replaces the folder's own good photos. With a
    `fence`, a link that leads out of that folder is refused. With `testing`, the set is for scoring a detector: it has
    the photos of every side, and need have no good ones.
    """
    if (folder / SETTINGS).exists():
        raise InputError(f"Flawsmith generated {folder}, so its defects are not all real. Give the original photos.")
    listing = Listing(folder, walk(folder, fence), options)
    found = read_collection(listing, name.strip() or DEFAULT_NAME)
    if all(photo.is_good for photo in found.photos):
        advice = f"{found.notes[0]} " if found.notes else ""
        raise InputError(
            f"{folder} holds no defect photo with a mask or a label. It has {listing.seen()}. {advice}"
            "Give a YOLO, COCO or Pascal VOC dataset, MVTec's layout, or x_mask.png or LabelMe's x.json beside x.jpg."
        )
    if testing:
        return choosing.for_scoring(found, types)
    inputs = choosing.for_generating(found, types)
    return choosing.with_own_photos(inputs) if good is None else with_good_photos(inputs, good, fence)


def one_defect(photo: Path, mask: Path, name: str = DEFAULT_NAME) -> RealDefect:
    """Return the real defect in one photo, whose type is `name`. `mask` is a mask image or a LabelMe file."""
    if mask.suffix.lower() != ".json":
        return RealDefect(photo.name, mask.name, partial(read_with_mask, photo, mask), file=photo)
    annotation = Annotation.read(mask)
    if not annotation.has_boxes:
        return RealDefect(photo.name, mask.name, partial(read_with_shapes, photo, annotation, None), file=photo)
    labels = [label.named(name) for label in annotation.labels(read_photo(photo), name)]
    return replace(labelled_defect(photo.name, mask.name, partial(read_photo, photo), labels, name), file=photo)


def with_good_photos(
    inputs: DefectSet, path: Path, fence: Path | None = None, without: Sequence[Path] = ()
) -> DefectSet:
    """Return the set with the photos at `path` to draw on. Those of them that are labelled keep their labels."""
    default = next(iter(inputs.defects)) if len(inputs.defects) == 1 else DEFAULT_NAME
    photos, notes = _photos_at(path, fence, without, default)
    return choosing.with_other_photos(replace(inputs, notes=[*inputs.notes, *notes]), photos)


def good_photos(path: Path, fence: Path | None = None, without: Sequence[Path] = ()) -> list[GoodPhoto]:
    """Return the photos at `path` that show no defect, except for the files in `without`."""
    photos, _ = _photos_at(path, fence, without, DEFAULT_NAME)
    good = [photo.to_draw_on() for photo in photos if photo.is_good]
    if not good:
        raise InputError(f"Every photo in {path} is labelled with a defect. Give photos of good parts.")
    return good


def _photos_at(
    path: Path, fence: Path | None, without: Sequence[Path], default: str
) -> tuple[list[OwnPhoto], list[str]]:
    """Return the photos to draw on at `path`, and notes on the files that were left out.

    `path` is one photo, or a folder of photos. If no photo lies directly in the folder, it is read as a dataset, and
    its good photos are returned. Masks among the photos are skipped, and so are the photos that they mark.
    """
    unwanted = {file.resolve() for file in without}
    if not path.is_dir():
        if path.resolve() in unwanted:
            raise InputError(
                "The good photos hold no photo but the defect's. Give photos of parts that have no defect."
            )
        return [OwnPhoto(path.name, path, partial(read_photo, path))], []
    listing = Listing(path, walk(path, fence, deep=False))
    top = Inventory(listing, default)
    if top.photos:
        unmarked = [listing.own_photo(photo) for photo in top.photos if top.is_unmarked(photo)]
        labelled = _labelled_nearby(path, fence, default)
        photos = [replace(labelled.get(photo.file, photo), name=photo.name, side=TRAIN) for photo in unmarked]
        notes = top.strays() + [
            f"Left out: {file.name} is in a format that cannot be read." for file in listing.unreadable
        ]
    else:
        photos = choosing.good_for_training(read_collection(Listing(path, walk(path, fence)), default))
        notes = []
    listing.problems.require_none()
    photos = [photo for photo in photos if photo.file and photo.file.resolve() not in unwanted]
    if not photos:
        raise InputError(f"{path} holds no photos of good parts. Give the folder that they are directly in.")
    return photos, notes


def _labelled_nearby(path: Path, fence: Path | None, default: str) -> dict[Path | None, OwnPhoto]:
    """Return the photos in a folder that are labelled: by files among them, or in a folder of labels next to it.

    Only a folder with a name such as images, or images/train, has its labels next to it.
    """
    place = path.resolve()
    root = place
    while root.parent != root and not Named(Path(root.name, "x")).groups and len(place.relative_to(root).parts) < 2:
        if fence and not root.parent.is_relative_to(fence):
            break
        root = root.parent
    inner = place.relative_to(root)
    files = [inner / file for file in walk(place, fence, deep=False)]
    for above in inner.parents:
        for near in sorted((root / above).iterdir()):
            name = above / near.name
            if (
                near.is_file()
                and near.suffix.lower() in (".yaml", ".json")
                and (fence is None or not near.is_symlink())
            ):
                files.append(name)
            elif near.is_dir() and Named(Path(near.name, "x")).mask_folder and (fence is None or not near.is_symlink()):
                files += [name / file for file in walk(near, fence)]
    found = read_collection(Listing(root, files), default)
    return {path / photo.file.name: photo for photo in found.photos if photo.file and not photo.is_good}


def mask_files(path: Path, fence: Path | None = None, read: Callable[[Path], Tensor] = read_mask) -> list[MaskFile]:
    """Return the mask at `path` or, if it is a folder, the masks directly in it."""
    files = [path / file for file in walk(path, fence, deep=False)] if path.is_dir() else [path]
    masks = [MaskFile(file.name, partial(read, file)) for file in files if file.suffix.lower() in SUFFIXES]
    if not masks:
        raise InputError(f"{path} holds no masks. Give a picture, or the folder that several are directly in.")
    return masks


def with_regions(inputs: DefectSet, path: Path) -> DefectSet:
    """Return the set with a region in which defects are allowed on each good photo.

    `path` is one mask for all the photos, or a folder with a mask for each, matched by name.
    """
    masks = mask_files(path, read=read_region)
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


def stamp(folder: Path, fence: Path) -> str:
    """Return a hash of the files' names, sizes and modification times, which changes when any file does."""
    records = []
    for file in walk(folder, fence):
        stat = (folder / file).stat()
        records.append((file, stat.st_size, stat.st_mtime_ns))
    return hashlib.sha256(ascii(records).encode()).hexdigest()
