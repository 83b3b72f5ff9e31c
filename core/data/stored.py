"""Stores a copy of a dataset's inputs in the dataset, so that any of its samples can be made again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .augment import Move
from .folders import one_defect
from .formats.layout import Entry
from .jpeg import Jpeg
from .manifest import Line, inside
from .masks import mask_png, read_mask
from .photos import Photo, read_photo
from .sets import DefectSet, GoodPhoto, MaskFile, RealDefect

INPUTS = "inputs"


class GoodImage(NamedTuple):
    """A good photo as a dataset holds it for training or validation: at `entry`, after `move`."""

    photo: GoodPhoto
    entry: Entry
    move: Move

    @property
    def original(self) -> str | None:
        """The file of the unmoved photo that samples are drawn from, or None if the entry itself is unmoved."""
        return None if self.move == Move() else f"{INPUTS}/{self.photo.digest}.png"


def describe(inputs: DefectSet, good: Sequence[GoodImage]) -> dict[str, Any]:
    """Return a record of each input's name and its file in the dataset. Files under `INPUTS` are named by digest."""
    defects = {}
    for kind, found in inputs.defects.items():
        defects[kind] = [_defect_record(defect) for defect in found]
    shapes = [_file(shape) for shape in inputs.shapes]
    return {"defects": defects, "good": [_good_record(image) for image in good], "shapes": shapes}


def _good_record(image: GoodImage) -> dict[str, Any]:
    photo = image.photo
    record: dict[str, Any] = {
        "name": photo.name,
        "digest": photo.digest,
        "image": image.entry.image,
        "split": image.entry.split,
        "allowed": _file(photo.allowed),
    }
    if image.original:
        record["original"] = image.original
    if photo.jpeg:
        record["jpeg"] = photo.jpeg.record()
    return record


def _defect_record(defect: RealDefect) -> dict[str, str]:
    files = {"image": f"{INPUTS}/{defect.photo_digest}.png", "mask": f"{INPUTS}/{defect.digest}_mask.png"}
    return {"name": defect.name, "mask_name": defect.mask_name, **files}


def _file(mask: MaskFile | None) -> str | None:
    return None if mask is None else f"{INPUTS}/{mask.digest}_mask.png"


def copies(inputs: DefectSet, good: Sequence[GoodImage]) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Yield the name of each file under `INPUTS`, with a function that reads and encodes its content."""
    for found in inputs.defects.values():
        for defect in found:
            record = _defect_record(defect)
            yield record["image"], partial(_defect_photo_png, defect)
            yield record["mask"], partial(_defect_mask_png, defect)
    regions = [photo.allowed for photo in inputs.good if photo.allowed]
    for mask in (*inputs.shapes, *regions):
        yield str(_file(mask)), partial(_mask_file_png, mask)
    for image in good:
        if image.original:
            yield image.original, partial(_good_photo_png, image.photo)


def _good_photo_png(good: GoodPhoto) -> bytes:
    return good.read().png()


def _defect_photo_png(defect: RealDefect) -> bytes:
    photo, _ = defect.read()
    return photo.png()


def _defect_mask_png(defect: RealDefect) -> bytes:
    _, mask = defect.read()
    return mask_png(mask)


def _mask_file_png(mask: MaskFile) -> bytes:
    return mask_png(mask.read())


def _read_good_photo(file: Path, jpeg: Jpeg | None) -> Photo:
    """Read a good photo's PNG copy, and give it back the compression of the file that it was decoded from."""
    return replace(read_photo(file), jpeg=jpeg)


def stored_set(folder: Path, settings: Line) -> DefectSet:
    """Rebuild the defect set that a dataset was made from, out of its copies and the record that `describe` made."""

    def real_defect(record: Line) -> RealDefect:
        read = one_defect(inside(folder, record["image"]), inside(folder, record["mask"])).read
        return RealDefect(record["name"], record["mask_name"], read)

    def mask_file(file: str) -> MaskFile:
        return MaskFile(file, partial(read_mask, inside(folder, file)))

    def good_photo(record: Line) -> GoodPhoto:
        exported = inside(folder, record["image"])
        file = inside(folder, record["original"]) if "original" in record else exported
        jpeg = Jpeg.from_record(record["jpeg"]) if "jpeg" in record else None
        allowed = mask_file(record["allowed"]) if record["allowed"] else None
        return GoodPhoto(record["name"], partial(_read_good_photo, file, jpeg), allowed, record["digest"], jpeg)

    defects = {}
    for kind, records in settings["defects"].items():
        defects[kind] = [real_defect(record) for record in records]
    good = [good_photo(record) for record in settings["good"]]
    shapes = [mask_file(file) for file in settings["shapes"]]
    return DefectSet(defects, good, shapes)
