"""The contact sheet. A strip shows the real defect, the good photo and the result close up, then the whole result."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageOps
from torch import Tensor

from ..errors import InputError
from .masks import bounds
from .photos import Photo

STRIPS = 24
MAX_GRID_PIXELS = 100_000_000
_SIDE = 192
_GAP = 10
_CAPTION = 18
_PAPER = (32, 32, 32)
_OUTLINE = (255, 40, 200)

Labelled = tuple[Photo, Tensor]


def strip(reference: Labelled | None, good: Photo, result: Labelled, caption: str) -> Image.Image:
    panels = {"reference": _close_up(*reference)} if reference else {}
    panels |= {"good photo": _close_up(good, result[1]), "result": _close_up(*result), caption: outlined(*result)}
    out = Image.new("RGB", (len(panels) * _SIDE, _SIDE + _CAPTION), _PAPER)
    for number, (title, panel) in enumerate(panels.items()):
        out.paste(panel, (number * _SIDE + (_SIDE - panel.width) // 2, _CAPTION + (_SIDE - panel.height) // 2))
        ImageDraw.Draw(out).text((number * _SIDE + 2, 3), " ".join(title.split()), fill="white")
    return out


def outlined(photo: Photo, label: Tensor) -> Image.Image:
    """The whole photo, small, with a line just outside the label."""
    whole = _fitted(photo)
    inside = Image.fromarray(label.numpy()).convert("F").resize(whole.size, Image.Resampling.BOX)
    inside = Image.fromarray(np.asarray(inside) > 0).convert("L")
    whole.paste(_OUTLINE, mask=ImageChops.subtract(inside.filter(ImageFilter.MaxFilter(3)), inside))
    return whole


def _close_up(photo: Photo, label: Tensor) -> Image.Image:
    top, left, bottom, right = bounds(label) if label.any() else (0, 0, *label.shape)
    side = max(3 * (bottom - top) // 2, 3 * (right - left) // 2, 32)
    height, width = (min(side, whole) for whole in photo.size)
    top = min(max((top + bottom - height) // 2, 0), photo.size[0] - height)
    left = min(max((left + right - width) // 2, 0), photo.size[1] - width)
    return _fitted(replace(photo, array=photo.array[top : top + height, left : left + width]))


def _fitted(photo: Photo) -> Image.Image:
    height, width = (max(1, round(side * _SIDE / max(photo.size))) for side in photo.size)
    stride = max(1, max(photo.size) // (4 * _SIDE))
    return replace(photo, array=photo.array[::stride, ::stride]).image().resize((width, height))


def placements(targets: Iterable[Labelled]) -> Photo:
    """Photos with their target masks outlined."""
    panels = [ImageOps.pad(outlined(*target), (_SIDE, _SIDE), color=_PAPER) for target in targets]
    return contact_sheet(panels, columns=4)


def contact_sheet(strips: Sequence[Image.Image], columns: int = 2) -> Photo:
    width, height = (side + _GAP for side in strips[0].size)
    sheet = Image.new("RGB", (width * min(len(strips), columns), height * -(-len(strips) // columns)), _PAPER)
    for number, image in enumerate(strips):
        sheet.paste(image, (number % columns * width + _GAP // 2, number // columns * height))
    return Photo(np.array(sheet))


def labelled_grid(runs: Sequence[tuple[str, Sequence[Photo]]], side: int) -> Photo:
    """A column for each run's pictures. Runs of one picture wrap, so that the grid is about square."""
    rows, first = max(len(photos) for _, photos in runs), runs[0][1][0]
    height, width = (max(1, round(one * side / max(first.size))) for one in first.size)
    if len(runs) * rows * height * width > MAX_GRID_PIXELS:
        raise InputError(f"{len(runs) * rows} pictures of {side} px are too many for one grid. Make size smaller.")
    font, top, columns = ImageFont.load_default(max(side // 16, 12)), max(side // 10, _CAPTION), []
    for label, photos in runs:
        columns.append(column := Image.new("RGB", (width, top + rows * (height + _GAP) - _GAP), _PAPER))
        ImageDraw.Draw(column).text((2, top // 2), " ".join(label.split()), "white", font, anchor="lm")
        for row, photo in enumerate(photos):
            column.paste(ImageOps.pad(photo.image(), (width, height)), (0, top + row * (height + _GAP)))
    return contact_sheet(columns, len(runs) if rows > 1 else math.ceil(math.sqrt(len(runs))))


def stacked(pictures: Sequence[Photo]) -> Photo:
    """One above another, at one width."""
    width = max(picture.size[1] for picture in pictures)
    rows = [ImageOps.pad(picture.image(), (width, picture.size[0]), color="white") for picture in pictures]
    return Photo(np.concatenate([np.asarray(row) for row in rows]))
