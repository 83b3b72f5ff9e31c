"""The sets that `bench paste` runs on: one set of photos at several sizes, and a large export of a labelling tool."""

import json
import os
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ...core.data import folders, samples
from ...core.data.photos import Photo, read_photo

TYPE = "defect"
GOOD = "good"
_MOST_REFERENCES = 4
_DISTINCT_PHOTOS = 997  # the export's other files are links to these
_EXPORT_SIDE = 416
_LABELS_A_PHOTO = 5


def resized(dataset: Path | None, folder: Path, pixels: int, photos: int, suffix: str) -> Path:
    """Lay out some references and up to `photos` good photos of a set, each scaled to about this many pixels.

    They are given a camera's grain, since an enlarged photo is smooth, and so too quick to compress.
    """
    found = folders.find_set(dataset or samples.FOLDER, name=samples.NAME)
    references = [real for of_type in found.defects.values() for real in of_type]
    rng = np.random.default_rng(0)

    def save(photo: Photo, file: Path) -> tuple[int, int]:
        image = photo.image()
        scale = (pixels / image.width / image.height) ** 0.5
        width, height = (round(scale * side) for side in image.size)
        array = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).clip(4, 251)
        grainy = array - 4 + rng.integers(0, 9, array.shape, np.uint8)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(Photo(grainy).encoded(file.name))
        return width, height

    for number, real in enumerate(references[:: 1 + (len(references) - 1) // _MOST_REFERENCES]):
        photo, mask = real.read()
        size = save(photo, folder / TYPE / f"{number}{suffix}")
        marks = Image.fromarray(mask.to(torch.uint8).numpy() * 255).resize(size, Image.Resampling.NEAREST)
        marks.save(folder / TYPE / f"{number}_mask.png", compress_level=1)
    for number, good in enumerate(islice(found.good, photos)):
        save(good.read(), folder / GOOD / f"{number}{suffix}")
    return folder


def large_export(folder: Path, photos: int) -> Path:
    """Lay out a COCO dataset with five outlined defects, of five types, on each of this many JPEGs."""
    rng = np.random.default_rng(0)
    surface = np.asarray(read_photo(samples.DEFECT).image().resize((_EXPORT_SIDE, _EXPORT_SIDE)))
    corners = [(60 * (place + 1), 200) for place in range(_LABELS_A_PHOTO)]
    folder.mkdir(parents=True)
    images = []
    annotations: list[dict[str, object]] = []
    for number in range(photos):
        file = folder / f"{number}.jpg"
        if number < _DISTINCT_PHOTOS:
            array = np.roll(surface, rng.integers(-40, 41, 2).tolist(), (0, 1))
            for x, y in corners:
                array[y : y + 12, x : x + 12] = number % 64
            Image.fromarray(array).save(file)
        else:
            os.link(folder / f"{number % _DISTINCT_PHOTOS}.jpg", file)
        images.append({"id": number, "file_name": file.name, "width": _EXPORT_SIDE, "height": _EXPORT_SIDE})
        for kind, (x, y) in enumerate(corners):
            outline = [x, y, x + 12, y, x + 12, y + 12, x + 6, y + 13, x, y + 12]
            label = {"bbox": [x, y, 12, 13], "segmentation": [outline], "area": 150, "iscrowd": 0}
            annotations.append({"id": len(annotations), "image_id": number, "category_id": kind, **label})
    categories = [{"id": kind, "name": f"pit {kind}"} for kind in range(_LABELS_A_PHOTO)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(content))
    return folder
