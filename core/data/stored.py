"""Stores a copy of a dataset's inputs in the dataset, so that any of its samples can be made again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .collection import labelled_defect
from .formats.layout import Entry
from .jpeg import Jpeg
from .labels import Label, records
from .manifest import Line, inside
from .masks import mask_png, read_mask
from .photos import JPEG_SUFFIXES, Photo, read_photo
from .readers.inventory import read_with_mask
from .sets import DefectSet, GoodPhoto, MaskFile, RealDefect, at_scale

INPUTS = "inputs"


@dataclass(frozen=True)
class StoredInputs:
    """Says where each input lies in a dataset. Files under `INPUTS` are named by digest.

    `entries` has the exported image of each good photo, or None if it is not exported. `exact` maps the names of
    photos to exported images that hold their very pixels, and those photos need no copy.
    """

    inputs: DefectSet
    entries: Sequence[Entry | None]
    splits: Sequence[str]
    exact: Mapping[str, str]

    def record(self) -> dict[str, Any]:
        """Return each input's name and its file in the dataset."""
        defects = {kind: list(map(self._defect_record, found)) for kind, found in self.inputs.defects.items()}
        good = list(map(self._good_record, self.inputs.good, self.entries, self.splits))
        return {"defects": defects, "good": good, "shapes": [_mask_name(shape) for shape in self.inputs.shapes]}

    def _photo_file(self, photo: GoodPhoto | RealDefect, digest: str) -> str:
        return self.exact.get(photo.name, f"{INPUTS}/{digest}{'.jpg' if _jpeg_file(photo) else '.png'}")

    def _good_record(self, photo: GoodPhoto, entry: Entry | None, split: str) -> dict[str, Any]:
        original = self._photo_file(photo, photo.digest)
        image = entry.image if entry else original
        record = {"name": photo.name, "digest": photo.digest, "image": image, "split": split}
        optional = {
            "original": original != image and original,
            "jpeg": photo.jpeg and photo.jpeg.record(),
            "labels": records(photo.labels),
            "white": photo.white > 255 and photo.white,
        }
        return (
            record | {"allowed": _mask_name(photo.allowed)} | {key: value for key, value in optional.items() if value}
        )

    def _defect_record(self, defect: RealDefect) -> dict[str, Any]:
        record: dict[str, Any] = {"name": defect.name, "mask_name": defect.mask_name, "digest": defect.photo_digest}
        record["image"] = self._photo_file(defect, defect.photo_digest)
        if defect.white > 255:
            record["white"] = defect.white
        if defect.labels:
            return record | {"labels": records(defect.labels)}
        return record | {"mask": f"{INPUTS}/{defect.digest}_mask.png"}

    def copies(self) -> Iterator[tuple[str, Callable[[], bytes]]]:
        """Yield the name of each file under `INPUTS`, with a function that reads and encodes its content."""
        for found in self.inputs.defects.values():
            for defect in found:
                if defect.name not in self.exact:
                    yield self._photo_file(defect, defect.photo_digest), partial(_photo_content, defect, defect.photo)
                if not defect.labels:
                    yield self._defect_record(defect)["mask"], partial(_defect_mask_png, defect)
        regions = [photo.allowed for photo in self.inputs.good if photo.allowed]
        for mask in (*self.inputs.shapes, *regions):
            yield str(_mask_name(mask)), partial(_mask_file_png, mask)
        for photo in self.inputs.good:
            if photo.name not in self.exact:
                yield self._photo_file(photo, photo.digest), partial(_photo_content, photo, photo.read)


def _mask_name(mask: MaskFile | None) -> str | None:
    return None if mask is None else f"{INPUTS}/{mask.digest}_mask.png"


def _jpeg_file(photo: GoodPhoto | RealDefect) -> Path | None:
    return photo.file if photo.file and photo.file.suffix.lower() in JPEG_SUFFIXES else None


def _photo_content(source: GoodPhoto | RealDefect, read: Callable[[], Photo]) -> bytes:
    """A JPEG is copied, since a PNG of it would be ten times as large. Reading it shows that it has not changed."""
    photo = read()
    file = _jpeg_file(source)
    return file.read_bytes() if file else photo.png()


def _defect_mask_png(defect: RealDefect) -> bytes:
    _, mask = defect.read()
    return mask_png(mask)


def _mask_file_png(mask: MaskFile) -> bytes:
    return mask_png(mask.read())


def _read_photo(file: Path, record: Line) -> Photo:
    """Read a photo's copy, and give it back its set's scale and the compression of the file that it came from."""
    photo = at_scale(read_photo(file), record.get("white", 0))
    return replace(photo, jpeg=Jpeg.from_record(record["jpeg"])) if "jpeg" in record else photo


def _labels(record: Line) -> list[Label]:
    return [Label.from_record(label) for label in record.get("labels", ())]


def real_defect(folder: Path, record: Line, kind: str) -> RealDefect:
    """Return a reference of the type `kind`, given its record in a dataset's settings."""
    file = inside(folder, record["image"])
    read = partial(_read_photo, file, record)
    if "labels" in record:
        real = labelled_defect(record["name"], record["mask_name"], read, _labels(record), kind)
    else:
        with_mask = partial(read_with_mask, file, inside(folder, record["mask"]))
        real = RealDefect(record["name"], record["mask_name"], with_mask, read_photo=read)
    real = replace(real, digest=record.get("digest", ""))
    return real.at_scale(record["white"]) if "white" in record else real


def _mask_file(folder: Path, file: str) -> MaskFile:
    return MaskFile(file, partial(read_mask, inside(folder, file)))


def good_photo(folder: Path, record: Line) -> GoodPhoto:
    """Return a photo that was drawn on, given its record in a dataset's settings."""
    exported = inside(folder, record["image"])
    read = partial(_read_photo, inside(folder, record["original"]) if "original" in record else exported, record)
    jpeg = Jpeg.from_record(record["jpeg"]) if "jpeg" in record else None
    allowed = _mask_file(folder, record["allowed"]) if record["allowed"] else None
    return GoodPhoto(record["name"], read, allowed, record["digest"], jpeg, _labels(record))


def stored_set(folder: Path, settings: Line) -> DefectSet:
    """Rebuild the defect set that a dataset was made from, out of its copies and its settings."""
    defects = {
        kind: [real_defect(folder, record, kind) for record in found] for kind, found in settings["defects"].items()
    }
    good = [good_photo(folder, record) for record in settings["good"]]
    return DefectSet(defects, good, [_mask_file(folder, file) for file in settings["shapes"]])
