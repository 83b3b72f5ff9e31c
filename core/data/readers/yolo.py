"""Reads YOLO's boxes and polygons, as Ultralytics, Roboflow, Darknet and LabelImg lay them out."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import yaml

from ...errors import InputError
from ..collection import YOLO, Collection, numbered_classes
from ..labels import Label, supervision
from ..naming import fold, tidy
from ..sets import MAX_CLASSES
from ..split import TEST, TRAIN, VAL
from .fitting import fitted, told_apart
from .listing import Listing, path_parts
from .named import Named, side_in
from .text import read_bytes, read_lines, well_formed

_BOX_VALUES = 5  # on a line with a box: a sixth may be a confidence
_FEW = 0.05  # if more of the files use a class that has no name, it is the list of names that is wrong
_MOST_OUTSIDE = 2  # a coordinate beyond this is in pixels, and not a share of the photo


class YoloReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        others = {*listing.class_lists, *listing.split_lists}
        self._texts = [file for file in listing.ending(".txt") if file not in others]

    def count(self) -> int:
        """The number of text files that have a photo's name, and start with a class number."""
        files = [
            self._listing.root / file.path for file in self._texts if fold(file.path.stem) in self._listing.by_stem
        ]
        return sum(read_bytes(file).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1].isdigit() for file in files)

    def read(self) -> Collection:
        listing = self._listing
        lines: dict[Named, tuple[Named, list[str]]] = {}
        notes = []
        for file in self._texts:
            with listing.problems.of(listing.root / file.path, "YOLO"):
                photo = listing.namesake(file)
                if photo in lines:
                    raise InputError(f"In {listing.root}, both {lines[photo][0].name} and {file.name} label one photo.")
                if photo:
                    lines[photo] = file, read_lines(listing.root / file.path)
                elif file.mask_folder:
                    notes.append(f"Left out: {file.name} has no photo of its name.")

        names = self._names()
        unnamed = [photo for photo, (_, texts) in lines.items() if names and _has_unnamed_class(texts, len(names))]
        left_out = set(unnamed if len(unnamed) <= _FEW * len(lines) else ())  # as Ultralytics leaves them out
        notes += [
            f"Left out: {lines[photo][0].name} uses a class that has no name." for photo in unnamed if photo in left_out
        ]
        stated = self._stated_sides()
        labelled_folders = {photo.path.parent for photo in lines}
        photos = []
        for photo in listing.pictures:
            if photo in left_out:
                continue
            if photo in lines:
                file, texts = lines[photo]
                with listing.problems.of(listing.root / file.path, "YOLO"):
                    labels = fitted(list(_labels(texts, listing.header(photo).size, names)), listing.header(photo))
                    photos.append(listing.own_photo(photo, labels, file, stated.get(photo)))
            elif photo in stated and photo.path.parent in labelled_folders:  # Ultralytics takes it as a background
                photos.append(listing.own_photo(photo, side=stated[photo]))
        if not names:
            used = {label.kind for photo in photos for label in photo.given}
            names = [_unnamed(number) for number in range(MAX_CLASSES)]
            names = names[: 1 + max((number for number, name in enumerate(names) if name in used), default=0)]
        return Collection(YOLO, "YOLO", photos, numbered_classes(names), notes)

    @cached_property
    def _description(self) -> tuple[Named, dict[str, Any]] | None:
        """The YAML file that names the classes, and its content. One that is called data.yaml comes first."""
        files = self._listing.ending(".yaml", ".yml")
        for file in sorted(files, key=lambda file: (len(file.folders), not file.stem.startswith("data"))):
            path = self._listing.root / file.path
            text = read_bytes(path)
            if not text.strip() and file.stem.startswith("data"):
                raise InputError(f"{path} is empty. Export it again, or delete it.")
            if b"names" in text.replace(b"\0", b""):
                with well_formed(path, "YAML"):
                    content = yaml.safe_load(text)
                if isinstance(content, dict) and "names" in content:
                    if "kpt_shape" in content:
                        raise InputError(f"{path} describes keypoints. Export the dataset as boxes or polygons.")
                    return file, content
        return None

    def _names(self) -> list[str]:
        """The classes' names in the order of their numbers, or none if no file gives them."""
        if self._description is None:
            names = self._listing.listed_classes()
        else:
            file, content = self._description
            with well_formed(self._listing.root / file.path, "YAML"):
                given = content["names"]
                if not isinstance(given, list | dict):
                    raise ValueError("its names are not a list")
                by_number = dict(enumerate(given)) if isinstance(given, list) else {int(n): given[n] for n in given}
                if not 0 <= min(by_number) <= max(by_number) < MAX_CLASSES:
                    raise ValueError(f"class numbers must be from 0 to {MAX_CLASSES - 1}")
                if any(isinstance(name, list | dict) for name in by_number.values()):
                    raise ValueError("a name is not text")
                names = [tidy(by_number.get(number, _unnamed(number))) for number in range(max(by_number) + 1)]
        return [one.name for one in told_apart(numbered_classes(names), range(len(names)))]

    def _stated_sides(self) -> dict[Named, str]:
        """The side of each photo that the YAML file's folders and lists take in.

        A photo that it gives for training and for validation alike has not been held out.
        """
        if self._description is None:
            return {}
        _, content = self._description
        sides: dict[Named, str] = {}
        for side in (TEST, VAL, TRAIN):
            entries = content.get(side) or []
            for entry in entries if isinstance(entries, list) else [entries]:
                sides |= dict.fromkeys(self._photos_at(entry) if isinstance(entry, str) else (), side)
        return sides

    def _photos_at(self, entry: str) -> list[Named]:
        """Find a folder or list of the YAML file by the end of its path, whose start is often another machine's."""
        parts = path_parts(entry)
        for start in range(len(parts)):
            end = f"/{'/'.join(parts[start:])}"
            lists = [file for file in self._listing.ending(".txt") if f"/{fold(file.name)}".endswith(end)]
            if lists:
                return self._listing.listed_in(lists[0])
            photos = [photo for photo in self._listing.pictures if f"{end}/" in f"/{fold(photo.name)}"]
            if photos:
                return [photo for photo in photos if not photo.is_mask]
            if side_in(parts[start]):
                break  # "../test/images" must not come to mean every folder of images
        return []


def _unnamed(number: int) -> str:
    return f"defect_{number}"


def _has_unnamed_class(lines: Sequence[str], count: int) -> bool:
    numbers = [line.split()[0] for line in lines]
    return any(number.isdecimal() and float(number) >= count for number in numbers)


def _labels(lines: Sequence[str], size: tuple[int, int], names: Sequence[str]) -> Iterator[Label]:
    supervision()
    from supervision.dataset.formats.yolo import yolo_annotations_to_detections

    height, width = size
    detections = yolo_annotations_to_detections(list(lines), (width, height), with_masks=False)
    assert detections.class_id is not None
    for line, number, xyxy in zip(lines, detections.class_id.tolist(), detections.xyxy.tolist(), strict=True):
        if not 0 <= number < (len(names) or MAX_CLASSES):
            raise ValueError(f"it uses class {number}, but the classes go from 0 to {(len(names) or MAX_CLASSES) - 1}")
        _, *values = line.split()
        is_box = len(values) <= _BOX_VALUES
        values = values[: len(values) // 2 * 2]
        shares = np.array(values, float).reshape(-1, 2)
        if not np.abs(shares).max() <= _MOST_OUTSIDE:
            raise ValueError("its coordinates must be shares of the photo's size, from 0 to 1")
        polygons = None if is_box else [(shares * (width, height)).round(3).ravel().tolist()]
        left, top, right, bottom = (round(value, 3) for value in xyxy)
        kind = names[number] if names else _unnamed(number)
        yield Label(kind, size, (left, top, right, bottom), polygons, yolo=" ".join(values))
