"""A dataset's copy of its own inputs, from which any of its samples can be made again."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .folders import one_defect
from .manifest import Line, inside
from .masks import mask_png, read_mask
from .photos import read_photo
from .sets import DefectSet, GoodPhoto, MaskFile, RealDefect

INPUTS = "inputs"


def describe(inputs: DefectSet, good_files: Sequence[str], splits: Sequence[str]) -> dict[str, Any]:
    """Each input's name, and its file in the dataset. Files under `INPUTS` are named by their content."""
    return {
        "defects": {kind: [*map(_defect_record, found)] for kind, found in inputs.defects.items()},
        "good": [
            {"name": photo.name, "digest": photo.digest, "image": file, "split": split, "allowed": _file(photo.allowed)}
            for photo, file, split in zip(inputs.good, good_files, splits, strict=True)
        ],
        "shapes": [*map(_file, inputs.shapes)],
    }


def _defect_record(defect: RealDefect) -> dict[str, str]:
    files = {"image": f"{INPUTS}/{defect.photo_digest}.png", "mask": f"{INPUTS}/{defect.digest}_mask.png"}
    return {"name": defect.name, "mask_name": defect.mask_name, **files}


def _file(mask: MaskFile | None) -> str | None:
    return None if mask is None else f"{INPUTS}/{mask.digest}_mask.png"


def copies(inputs: DefectSet) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """The files under `INPUTS`, each with a function that gives its content."""
    for defect in (defect for found in inputs.defects.values() for defect in found):
        record = _defect_record(defect)
        yield record["image"], partial(lambda read: read()[0].png(), defect.read)
        yield record["mask"], partial(lambda read: mask_png(read()[1]), defect.read)
    for mask in (*inputs.shapes, *(photo.allowed for photo in inputs.good if photo.allowed)):
        yield str(_file(mask)), partial(lambda read: mask_png(read()), mask.read)


def stored_set(folder: Path, settings: Line) -> DefectSet:
    def defect(record: Line) -> RealDefect:
        read = one_defect(inside(folder, record["image"]), inside(folder, record["mask"])).read
        return RealDefect(record["name"], record["mask_name"], read)

    def drawn(file: str) -> MaskFile:
        return MaskFile(file, partial(read_mask, inside(folder, file)))

    def good(record: Line) -> GoodPhoto:
        read, region = partial(read_photo, inside(folder, record["image"])), record["allowed"]
        return GoodPhoto(record["name"], read, drawn(region) if region else None, record["digest"])

    defects = {kind: [*map(defect, found)] for kind, found in settings["defects"].items()}
    return DefectSet(defects, [*map(good, settings["good"])], [*map(drawn, settings["shapes"])])
