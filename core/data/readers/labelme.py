"""Reads LabelMe's JSON files, and rasterises their shapes into masks."""

import base64
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ...errors import InputError
from ..labels import Label, labels_of
from ..masks import EmptyMaskError
from ..naming import tidy
from ..photos import Header, Photo, decode_photo, upright
from .fitting import drawn_size, fitted
from .text import read_json, well_formed

_NO_CLASS = ("_background_", "__ignore__")
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # as LabelMe's own exporters draw them


@dataclass(frozen=True)
class Annotation:
    """The content of a LabelMe file, except for its embedded photo, which is read only when it is needed."""

    file: Path
    photo_name: str
    size: tuple[int, int] | None
    shapes: list[dict[str, Any]]

    @classmethod
    def of(cls, file: Path, content: dict[str, Any]) -> "Annotation":
        size = (content["imageHeight"], content["imageWidth"]) if content.get("imageHeight") else None
        shapes = [shape | {"label": tidy(shape["label"] or "")} for shape in content["shapes"]]
        photo_path = (content.get("imagePath") or "").replace("\\", "/")
        name = photo_path.rpartition("/")[2]
        return cls(file, name, size, [shape for shape in shapes if shape["label"] not in _NO_CLASS])

    @classmethod
    def read(cls, file: Path) -> "Annotation":
        with well_formed(file, "LabelMe"):
            content = read_json(file)
            if not isinstance(content, dict) or "shapes" not in content:
                raise InputError(f"{file} is not a LabelMe file. Give one, or a mask that is white on black.")
            return cls.of(file, content)

    @property
    def has_boxes(self) -> bool:
        """Whether it has a rectangle, which says where a defect is but is not its outline."""
        return any(map(_is_box, self.shapes))

    @property
    def types(self) -> list[str]:
        """The distinct labels of the shapes, in sorted order."""
        return sorted({shape["label"] for shape in self.shapes})

    def embedded_photo(self) -> Photo:
        """Decode the photo that is stored in the file itself."""
        data = read_json(self.file).get("imageData")
        if not data:
            raise InputError(f"{self.file} has no photo beside it or in it. Put {self.photo_name} next to it.")
        with well_formed(self.file, "LabelMe"):
            return decode_photo(io.BytesIO(base64.b64decode(data)), f"The photo in {self.file}")

    def mask(self, photo: Photo | Header, label: str | None = None) -> Tensor:
        """Return a mask, lined up with the photo, of the shapes with that label, or of all of them for None."""
        mask = self._drawn([shape for shape in self.shapes if label in (None, shape["label"])], photo)
        if not mask.any():
            raise EmptyMaskError(f"{self.file.name} has no shape on its photo. Outline the defect.")
        return mask

    def labels(self, photo: Photo | Header, default: str) -> list[Label]:
        """Return a box for each rectangle, and exact labels for the other shapes. `default` is for those unnamed."""
        size = drawn_size(self.size, photo, self.file.name, "its photo")
        boxes = []
        with well_formed(self.file, "LabelMe"):
            for shape in filter(_is_box, self.shapes):
                xs, ys = zip(*((float(x), float(y)) for x, y in shape["points"]), strict=True)
                boxes.append(Label(shape["label"] or default, size, (min(xs), min(ys), max(xs), max(ys))))
            boxes = fitted(boxes, photo)
        outlines = [shape for shape in self.shapes if not _is_box(shape)]
        masks = {
            kind or default: self._drawn([shape for shape in outlines if shape["label"] == kind], photo)
            for kind in self.types
        }
        return [*boxes, *labels_of(masks)]

    def _drawn(self, shapes: list[dict[str, Any]], photo: Photo | Header) -> Tensor:
        size = drawn_size(self.size, photo, self.file.name, "its photo")
        image = Image.new("1", size[::-1])
        with well_formed(self.file, "LabelMe"):
            for shape in shapes:
                _draw(image, shape)
        orientation = 1 if size == photo.size else photo.orientation
        return torch.from_numpy(upright(np.array(image), orientation) > 0)


def _is_box(shape: dict[str, Any]) -> bool:
    return shape.get("shape_type") == "rectangle"


def _draw(image: Image.Image, shape: dict[str, Any]) -> None:
    pen = ImageDraw.Draw(image)
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not all(abs(value) < 10 * max(image.size) for point in points for value in point):
        raise ValueError("a point lies far outside the photo")
    (left, right), (top, bottom) = ((min(values), max(values)) for values in zip(*points, strict=True))
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle":
            pen.polygon(points, fill=1, outline=1)
        case "rectangle":
            pen.rectangle((left, top, right, bottom), fill=1)
        case "circle":
            x, y = points[0]
            radius = math.dist(*points)
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=1)
        case "line" | "linestrip":
            pen.line(points, fill=1, width=_LINE_WIDTH)
        case "point" | "points":
            for x, y in points:
                pen.ellipse((x - _POINT_RADIUS, y - _POINT_RADIUS, x + _POINT_RADIUS, y + _POINT_RADIUS), fill=1)
        case "mask":
            crop = decode_photo(io.BytesIO(base64.b64decode(shape["mask"])), "A LabelMe mask").array[..., 0]
            image.paste(1, (int(left), int(top)), Image.fromarray(crop > 0))
        case other:
            raise ValueError(f"shapes of type {other} are unknown")
