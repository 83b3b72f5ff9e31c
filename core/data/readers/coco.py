"""Reads COCO's polygons, run lengths and boxes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import InputError
from ..collection import COCO, Collection, DefectClass, OwnPhoto
from ..labels import Label
from ..naming import tidy
from ..split import TRAIN
from .fitting import drawn_size, fitted, told_apart
from .listing import Listing
from .named import Named, side_in
from .text import well_formed

_REWRITTEN = ("id", "image_id", "category_id", "segmentation")
_LEAST_POLYGON = 6  # coordinates


class CocoReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    def count(self) -> int:
        """The number of photos that the annotations are on."""
        names = set()
        for file, content in self._listing.coco.items():
            with well_formed(self._listing.root / file.path, "COCO"):
                labelled = {annotation["image_id"] for annotation in content.get("annotations") or ()}
                names |= {image["file_name"] for image in content["images"] if image["id"] in labelled}
        return len(names)

    def read(self) -> Collection:
        listing = self._listing
        classes = self._classes()
        names = {one.category: one.name for one in classes}
        photos: dict[str, OwnPhoto] = {}
        notes: list[str] = []
        for file, content in listing.coco.items():
            with listing.problems.of(listing.root / file.path, "COCO"):
                for photo in self._photos(file, content, names, notes):
                    photos[photo.name] = self._either(photos.get(photo.name), photo)
        return Collection(COCO, "COCO", [photos[name] for name in sorted(photos)], classes, notes)

    def _either(self, earlier: OwnPhoto | None, later: OwnPhoto) -> OwnPhoto:
        """A file of all photos often lies beside those of each side. The two must agree on the labels."""
        if earlier is None:
            return later
        if [(one.kind, one.xyxy) for one in earlier.given] != [(one.kind, one.xyxy) for one in later.given]:
            raise InputError(
                f"In {self._listing.root}, {earlier.label_file} and {later.label_file} give {later.name} "
                "different labels. Keep one of them."
            )
        return later if earlier.side == TRAIN else earlier

    def _classes(self) -> list[DefectClass]:
        """The categories of all files, which must agree. YOLO's numbers follow their order."""
        categories: dict[int, Mapping[str, Any]] = {}
        used = set()
        for file, content in self._listing.coco.items():
            path = self._listing.root / file.path
            with well_formed(path, "COCO"):
                used |= {int(annotation["category_id"]) for annotation in content.get("annotations") or ()}
                for category in content["categories"]:
                    known = categories.setdefault(int(category["id"]), category)
                    if tidy(known["name"]) != tidy(category["name"]):
                        raise InputError(
                            f"{path} calls category {category['id']} {category['name']!r}, which is also "
                            f"{known['name']!r}. Export all files with the same categories."
                        )
        parents = {str(category.get("supercategory")) for category in categories.values()}
        ids = sorted(categories)
        groups = [key for key in ids[:1] if key == 0 and key not in used and categories[key]["name"] in parents]
        classes = [
            DefectClass(
                tidy(categories[key]["name"] or ""),
                None if key in groups else position - len(groups),
                key,
                str(categories[key].get("supercategory") or ""),
            )
            for position, key in enumerate(ids)
        ]
        return told_apart(classes, ids, groups)

    def _photos(
        self, file: Named, content: Mapping[str, Any], names: Mapping[int, str], notes: list[str]
    ) -> list[OwnPhoto]:
        listing = self._listing
        if "annotations" not in content:
            return []  # a list of photos that are yet to be labelled
        by_image = defaultdict(list)
        for annotation in content["annotations"]:
            by_image[annotation["image_id"]].append(annotation)
        ids = {image["id"] for image in content["images"]}
        if len(ids) < len(content["images"]):
            raise ValueError("two images have the same id")
        if orphans := by_image.keys() - ids:
            raise ValueError(f"an annotation is on image {next(iter(orphans))!r}, which it does not list")
        photos = []
        for image in content["images"]:
            photo = listing.named(image["file_name"], file)
            if photo is None:
                notes.append(f"Left out: {file.name} lists {image['file_name'][:200]!r}, which is not in the folder.")
                continue
            with listing.problems.of(listing.root / file.path, "COCO"):
                stated = (int(image["height"]), int(image["width"])) if image.get("height") else None
                size = drawn_size(stated, listing.header(photo), file.name, photo.name)
                labels = [_label(annotation, size, names) for annotation in by_image[image["id"]]]
                side = side_in(file.path.stem) or file.side
                photos.append(listing.own_photo(photo, fitted(labels, listing.header(photo)), file, side))
        return photos


def _label(annotation: Mapping[str, Any], size: tuple[int, int], names: Mapping[int, str]) -> Label:
    category = int(annotation["category_id"])
    if category not in names:
        raise ValueError(f"an annotation has category {category}, which it does not list")
    segmentation = _segmentation(annotation.get("segmentation"), size)
    others = {key: value for key, value in annotation.items() if key not in _REWRITTEN}
    if annotation.get("bbox") or segmentation is None:
        left, top, width, height = map(float, annotation["bbox"])
        return Label(names[category], size, (left, top, left + width, top + height), segmentation, coco=others)
    unbounded = Label(names[category], size, (0, 0, size[1], size[0]), segmentation)
    points = unbounded.polygon()
    (left, top), (right, bottom) = np.floor(points.min(0)).tolist(), np.ceil(points.max(0)).tolist()
    others.pop("bbox", None)
    return Label(names[category], size, (left, top, right, bottom), segmentation, coco=others)


def _segmentation(given: Any, size: tuple[int, int]) -> Any:
    """Check polygons or run lengths now, since they are drawn only when they are used. Return None for neither."""
    if not given:
        return None
    if isinstance(given, dict):
        if tuple(given["size"]) != size:
            raise ValueError("a mask has another size than its image")
        if isinstance(given["counts"], str):
            return given
        if min(given["counts"]) < 0 or sum(given["counts"]) != size[0] * size[1]:
            raise ValueError("a mask's run lengths do not add up to its size")
        return given
    polygons = [one for one in (given if isinstance(given[0], list) else [given]) if len(one) >= _LEAST_POLYGON]
    polygons = [list(map(float, one)) if isinstance(one[0], str) else one for one in polygons]
    for polygon in polygons:
        if len(polygon) % 2 or not sum(map(abs, polygon)) < 10 * max(size) * len(polygon):
            raise ValueError("a polygon has half a point, or lies far outside its image")
    return polygons or None
