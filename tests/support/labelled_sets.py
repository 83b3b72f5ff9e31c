"""One small labelled dataset, written as each labelling tool exports it."""

import json
import zlib
from collections import Counter

import numpy as np
import torch
import yaml
from PIL import Image
from shapes import speckle

import flawsmith
from flawsmith.core.data import manifest
from flawsmith.core.data.photos import Photo

SIZE = 96, 128
NAMES = ["pit", "unused", "stain"]
LEVELS = {"pit": -0.3, "stain": 0.3}
# Each photo's side, and each defect's type with the left, top, right and bottom of its box.
PHOTOS = {
    "a": ("train", [("pit", (10, 12, 26, 26)), ("stain", (80, 50, 100, 66))]),
    "b": ("train", [("pit", (60, 20, 74, 36)), ("pit", (20, 60, 36, 74))]),
    "c": ("train", [("pit", (90, 10, 106, 24))]),
    "d": ("train", [("stain", (14, 40, 32, 56))]),
    "e": ("train", []),
    "v": ("val", [("stain", (40, 40, 60, 56)), ("pit", (100, 70, 114, 84))]),
}


def disc(xyxy, size=SIZE):
    """The defect in a box, which fills most of it but not its corners."""
    left, top, right, bottom = xyxy
    rows, columns = np.mgrid[: size[0], : size[1]] + 0.5
    across = (2 * columns - left - right) / (right - left), (2 * rows - top - bottom) / (bottom - top)
    return torch.from_numpy(np.hypot(*across) <= 1)


def polygon(xyxy):
    left, top, right, bottom = xyxy
    angles = np.arange(12) * np.pi / 6
    xs, ys = left + (right - left) * (1 + np.cos(angles)) / 2, top + (bottom - top) * (1 + np.sin(angles)) / 2
    return np.column_stack([xs, ys]).round(2)


def save_photo(file, defects=None):
    pixels = speckle(SIZE, zlib.crc32(file.stem.encode()))
    for kind, xyxy in PHOTOS[file.stem][1] if defects is None else defects:
        pixels = pixels + LEVELS[kind] * disc(xyxy)[..., None]
    file.parent.mkdir(parents=True, exist_ok=True)
    Photo.of(pixels).image().save(file, quality=90)
    return file


def save_text(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


def yolo_text(defects, polygons=False):
    lines = []
    for kind, (left, top, right, bottom) in defects:
        points = [[(left + right) / 2, (top + bottom) / 2], [right - left, bottom - top]]
        shares = (polygon((left, top, right, bottom)) if polygons else np.array(points)) / SIZE[::-1]
        lines.append(f"{NAMES.index(kind)} {' '.join(f'{value:.9f}' for value in shares.ravel())}\n")
    return "".join(lines)


def ultralytics(root, polygons=False):
    for name, (side, defects) in PHOTOS.items():
        save_photo(root / f"images/{side}/{name}.jpg")
        if defects:
            save_text(root / f"labels/{side}/{name}.txt", yolo_text(defects, polygons))
    content = {
        "path": "/home/them/parts",
        "train": "images/train",
        "val": "images/val",
        "names": dict(enumerate(NAMES)),
    }
    save_text(root / "parts.yaml", yaml.safe_dump(content))
    return root


def roboflow(root):
    for name, (side, defects) in PHOTOS.items():
        folder = root / {"val": "valid"}.get(side, side)
        save_photo(folder / f"images/{name}.jpg")
        save_text(folder / f"labels/{name}.txt", yolo_text(defects).strip())
    sides = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    save_text(root / "data.yaml", f"{sides}\nnc: 3\nnames: {NAMES}\n")
    return root


def labelimg(root):
    for name, (side, defects) in PHOTOS.items():
        save_photo(root / f"{side}/{name}.jpg")
        save_text(root / f"{side}/{name}.txt", yolo_text(defects))
        save_text(root / f"{side}/classes.txt", "\n".join(NAMES))
    return root


def coco(root, kind="polygons"):
    """Its categories are 3, 5 and 7."""
    from pycocotools.mask import encode

    for wanted in ("train", "val"):
        images, annotations = [], []
        for name, (side, defects) in PHOTOS.items():
            if side != wanted:
                continue
            save_photo(root / f"{side}2024/{name}.jpg")
            images.append({"id": 40 + len(images), "file_name": f"{name}.jpg", "height": SIZE[0], "width": SIZE[1]})
            for defect, xyxy in defects:
                runs = encode(np.asfortranarray(disc(xyxy).numpy()))
                runs["counts"] = runs["counts"].decode()
                annotation = {
                    "id": len(annotations),
                    "image_id": images[-1]["id"],
                    "category_id": 3 + 2 * NAMES.index(defect),
                    "bbox": [xyxy[0], xyxy[1], xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]],
                    "area": 123.5,
                    "iscrowd": 0,
                    "segmentation": {"polygons": [polygon(xyxy).ravel().tolist()], "runs": runs, "boxes": []}[kind],
                }
                annotations.append(annotation)
        categories = [{"id": 3 + 2 * number, "name": name} for number, name in enumerate(NAMES)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        save_text(root / f"annotations/instances_{wanted}2024.json", json.dumps(content))
    return root


def voc(root):
    for name, (_, defects) in PHOTOS.items():
        save_photo(root / f"JPEGImages/{name}.jpg")
        objects = "".join(
            f"<object><name>{kind}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for kind, (left, top, right, bottom) in defects
        )
        size = f"<size><width>{SIZE[1]}</width><height>{SIZE[0]}</height></size>"
        text = f"<annotation><filename>before_renaming.jpg</filename>{size}{objects}</annotation>"
        save_text(root / f"Annotations/{name}.xml", text)
    for wanted in ("train", "val"):
        names = [name for name, (side, _) in PHOTOS.items() if side == wanted]
        save_text(root / f"ImageSets/Main/{wanted}.txt", "\n".join(names))
    return root


def class_masks(root, values=(1, 2), mode="L"):
    """`values` are those of a pit and a stain: numbers, or colours for the mode RGB."""
    for name, (side, defects) in PHOTOS.items():
        save_photo(root / f"img_dir/{side}/{name}.jpg")
        array = np.zeros((*SIZE, 3) if mode == "RGB" else SIZE, np.uint8)
        for kind, xyxy in defects:
            array[disc(xyxy).numpy()] = values[kind == "stain"]
        image = Image.fromarray(array)
        if mode == "P":
            image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
        (root / f"ann_dir/{side}").mkdir(parents=True, exist_ok=True)
        image.save(root / f"ann_dir/{side}/{name}.png")
    return root


def generate(dataset, out, **options):
    """Paste two samples of each type with no download, and return the manifest's lines."""
    if "balance" not in options:
        options = {"count": 2, **options}
    flawsmith.generate(dataset=dataset, out=out, **{"method": "paste", "outline": "threshold", **options})
    return list(manifest.lines(out))


def yolo_counts(out):
    """How many labels each class number has on the training side."""
    files = (out / "labels/train").iterdir()
    return Counter(int(line.split()[0]) for file in files for line in file.read_text().splitlines())
