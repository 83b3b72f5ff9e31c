"""Draws contact sheets and other overview pictures, on which a user can judge samples at a glance."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage
from torch import Tensor

from ..errors import InputError
from . import lettering
from .masks import bounds
from .photos import Photo

STRIPS = 24
MAX_GRID_PIXELS = 100_000_000
_SIDE = 192
_GAP = 10
_CAPTION = 18
_PAPER = (32, 32, 32)
_OUTLINE = (255, 40, 200)
_CLEARANCE = 3  # panel pixels between a reference's mask and its outline, which leave the defect's own edge in view

Labelled = tuple[Photo, Tensor]


def panels(
    reference: Labelled | None, good: Photo, result: Labelled, own: Tensor | None = None
) -> dict[str, Image.Image]:
    """Draw close-ups of one sample's "reference", "good photo", "result" and "label", and then the "whole" result.

    If the result has several types of defect, `own` labels the one that the close-ups are to show.
    """
    photo, label = result
    shown = label if own is None else own
    drawn = {}
    if reference:
        drawn["reference"] = outlined(*_close_up(*reference), clearance=_CLEARANCE)
    drawn["good photo"] = _fitted(_close_up(good, shown)[0])
    crop, crop_label = _close_up(photo, shown)
    drawn["result"] = _fitted(crop)
    return drawn | {"label": _with_outline(drawn["result"].copy(), crop_label), "whole": outlined(photo, label)}


def strip(
    reference: Labelled | None, good: Photo, result: Labelled, caption: str, own: Tensor | None = None
) -> Image.Image:
    """Draw one sample's `panels` as a row, each under its title. `caption` is the last one's."""
    drawn = panels(reference, good, result, own)
    del drawn["label"]  # a sheet has no room for it
    out = Image.new("RGB", (len(drawn) * _SIDE, _SIDE + _CAPTION), _PAPER)
    for number, (title, panel) in enumerate(drawn.items()):
        left = number * _SIDE
        out.paste(panel, (left + (_SIDE - panel.width) // 2, _CAPTION + (_SIDE - panel.height) // 2))
        lettering.write(out, (left + 2, 2), caption if title == "whole" else title)
    return out


def outlined(photo: Photo, label: Tensor, clearance: int = 0) -> Image.Image:
    """Return a thumbnail of the whole photo, with a line drawn `clearance` pixels outside the label."""
    return _with_outline(_fitted(photo), label, clearance)


def _with_outline(thumbnail: Image.Image, label: Tensor, clearance: int = 0) -> Image.Image:
    inside = _covered(label.numpy(), thumbnail.size)
    within, without = (ndimage.maximum_filter(inside, 2 * reach + 1) for reach in (clearance, clearance + 1))
    thumbnail.paste(_OUTLINE, mask=Image.fromarray(without & ~within))
    return thumbnail


def _covered(label: NDArray[np.bool_], size: tuple[int, int]) -> NDArray[np.bool_]:
    """Scale a label to a thumbnail's width and height. A pixel is marked if any part of it is."""
    for count in size[::-1]:
        starts = np.arange(count) * len(label) // count
        stops = np.maximum(np.r_[starts[1:], len(label)], starts + 1)
        scaled = label[starts]
        for step in range(1, int((stops - starts).max())):
            scaled |= label[np.minimum(starts + step, stops - 1)]
        label = np.ascontiguousarray(scaled.T)
    return label


def _close_up(photo: Photo, label: Tensor) -> Labelled:
    """Crop a photo and its label to a square round the label, as far as the photo reaches."""
    top, left, bottom, right = bounds(label) if label.numpy().any() else (0, 0, *label.shape)
    side = max(3 * (bottom - top) // 2, 3 * (right - left) // 2, 32)
    height, width = (min(side, whole) for whole in photo.size)
    top = min(max((top + bottom - height) // 2, 0), photo.size[0] - height)
    left = min(max((left + right - width) // 2, 0), photo.size[1] - width)
    box = slice(top, top + height), slice(left, left + width)
    return replace(photo, array=photo.array[box]), label[box]


def _fitted(photo: Photo) -> Image.Image:
    """Resize a photo so that its longer side fills a panel. A large one is subsampled first."""
    height, width = (max(1, round(side * _SIDE / max(photo.size))) for side in photo.size)
    stride = max(1, max(photo.size) // (3 * _SIDE))
    return replace(photo, array=photo.array[::stride, ::stride]).image().resize((width, height), reducing_gap=1.0)


def placements(targets: Iterable[Labelled]) -> Photo:
    """Draw a sheet of photos with their target masks outlined."""
    squares = [ImageOps.pad(outlined(*target), (_SIDE, _SIDE), color=_PAPER) for target in targets]
    return contact_sheet(squares, columns=4)


def contact_sheet(strips: Sequence[Image.Image], columns: int = 2) -> Photo:
    """Lay out images of one size in a grid, row by row."""
    width, height = (side + _GAP for side in strips[0].size)
    rows = math.ceil(len(strips) / columns)
    sheet = Image.new("RGB", (width * min(len(strips), columns), height * rows), _PAPER)
    for number, image in enumerate(strips):
        row, column = divmod(number, columns)
        sheet.paste(image, (column * width + _GAP // 2, row * height))
    return Photo(np.array(sheet))


def labelled_grid(runs: Sequence[tuple[str, Sequence[Photo]]], side: int) -> Photo:
    """Draw each run's pictures as a column under its label, with `side` pixels on their longer side.

    If every run has one picture, the columns wrap, so that the grid is about square.
    """
    rows = max(len(photos) for _, photos in runs)
    _, first_run = runs[0]
    first = first_run[0]
    height, width = (max(1, round(one * side / max(first.size))) for one in first.size)
    if len(runs) * rows * height * width > MAX_GRID_PIXELS:
        raise InputError(f"{len(runs) * rows} pictures of {side} px are too many for one grid. Make size smaller.")
    top = max(side // 10, _CAPTION)
    columns = []
    for label, photos in runs:
        column = Image.new("RGB", (width, top + rows * (height + _GAP) - _GAP), _PAPER)
        lettering.write(column, (2, top // 2), label, size=max(side // 16, 12), anchor="lm")
        for row, photo in enumerate(photos):
            column.paste(ImageOps.pad(photo.image(), (width, height)), (0, top + row * (height + _GAP)))
        columns.append(column)
    across = len(runs) if rows > 1 else math.ceil(math.sqrt(len(runs)))
    return contact_sheet(columns, across)


def stacked(pictures: Sequence[Photo]) -> Photo:
    """Stack pictures one above another, padded with white to the width of the widest."""
    width = max(picture.size[1] for picture in pictures)
    rows = [ImageOps.pad(picture.image(), (width, picture.size[0]), color="white") for picture in pictures]
    return Photo(np.concatenate([np.asarray(row) for row in rows]))
