"""Reads LabelMe's JSON files, and rasterises their shapes into masks."""

import base64
import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ..errors import InputError
from .masks import EmptyMaskError
from .photos import Photo, decode_photo, upright

MAX_BYTES = 500_000_000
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
    def read(cls, file: Path) -> "Annotation | None":
        """Read a LabelMe file. Return None if it holds any other kind of JSON."""
        content = _content(file)
        if not isinstance(content, dict) or "shapes" not in content:
            return None
        with _well_formed(file):
            size = (content["imageHeight"], content["imageWidth"]) if content.get("imageHeight") else None
            shapes = [shape | {"label": shape["label"].strip()} for shape in content["shapes"]]
            photo_path = (content.get("imagePath") or "").replace("\\", "/")
            name = photo_path.rpartition("/")[2]
        return cls(file, name, size, [shape for shape in shapes if shape["label"] not in _NO_CLASS])

    @property
    def labels(self) -> list[str]:
        """The distinct labels of the shapes, in sorted order."""
        return sorted({shape["label"] for shape in self.shapes})

    def embedded_photo(self) -> Photo:
        """Decode the photo that is stored in the file itself."""
        data = _content(self.file).get("imageData")
        if not data:
            raise InputError(f"{self.file} has no photo beside it or in it. Put {self.photo_name} next to it.")
        with _well_formed(self.file):
            return decode_photo(io.BytesIO(base64.b64decode(data)), f"The photo in {self.file}")

    def mask(self, photo: Photo, label: str | None = None) -> Tensor:
        """Return a mask, lined up with the photo, of the shapes with that label, or of all of them for None."""
        # EXIF orientations above 4 swap the sides, so the file's size shows whether it was drawn without the rotation.
        ignores_exif = photo.orientation > 4 and self.size != photo.size and self.size == photo.size[::-1]
        height, width = photo.size[::-1] if ignores_exif else photo.size
        if self.size not in (None, (height, width)):
            raise InputError(
                f"{self.file.name} was drawn on a photo of {self.size[1]} x {self.size[0]}, but its photo is "
                f"{width} x {height}. Use the photo that was labelled."
            )
        image = Image.new("1", (width, height))
        with _well_formed(self.file):
            for shape in self.shapes:
                if label in (None, shape["label"]):
                    _draw(image, shape)
        if not image.getbbox():
            raise EmptyMaskError(f"{self.file.name} has no shape on its photo. Outline the defect.")
        orientation = photo.orientation if ignores_exif else 1
        return torch.from_numpy(upright(np.array(image), orientation) > 0)


def _content(file: Path) -> Any:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES // 10**6} MB. Save it without its image data.")
    with _well_formed(file):
        return json.loads(file.read_bytes())


@contextmanager
def _well_formed(file: Path) -> Iterator[None]:
    """Report whatever error malformed content causes as an `InputError` that names the file."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise InputError(f"{file} is not a whole LabelMe file ({error!r}). Open it and save it again.") from error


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
