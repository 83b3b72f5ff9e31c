"""Reads masks whose values, colours or palette entries are classes."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..masks import lined_up
from ..photos import JPEG_SUFFIXES, Photo, UnreadableError, opened, read_photo
from ..sets import MAX_TYPES

_COLOUR = 1 << 24  # added to a colour's 0xRRGGBB, to tell it from a grey value or a palette entry
_NUMBERS = 32  # no soft edge is so faint throughout
_WHITE = 224
_VOID = 255  # which VOC and others draw round their classes, for the pixels that nobody is sure of


def _values(file: Path) -> NDArray[np.int32] | None:
    """Return each pixel's value, with 0 for the background, or None if the file is of a kind that holds no classes."""
    with opened(file, str(file)) as image:
        if image.mode == "1" or (image.mode != "P" and image.has_transparency_data and _is_see_through(image)):
            return None
        if image.mode.startswith("I") or image.mode == "L":
            return np.asarray(image).astype(np.int32)
        if image.getcolors(MAX_TYPES + 2) is None:
            return None
        red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")).astype(np.int32), 2, 0)
        is_grey = (red == green) & (green == blue)
        if image.mode == "P":
            entries = np.asarray(image).astype(np.int32)
            is_black = is_grey & (red == 0)
            # A program that packs a picture into a palette puts black anywhere in it.
            is_packed = (entries[is_black] > 0).any() and not is_black.all()
            if not is_packed and not (is_grey.all() and red.any()):
                return entries
        return np.where(is_grey, red, _COLOUR + (red << 16) + (green << 8) + blue)


def _is_see_through(image: Image.Image) -> bool:
    return bool(np.ptp(np.asarray(image.convert("RGBA"))[..., 3]))


def classes_among(found: Collection[Sequence[int]]) -> set[int]:
    """Return which of the values in a set's masks are classes. Plain white is one only among other bright ones."""
    beside_others = {value for values in found if len(values) > 1 for value in values}
    has_greys = any(_NUMBERS <= value < _WHITE for values in found for value in values)

    def is_class(value: int) -> bool:
        return not _WHITE <= value < _COLOUR or value in beside_others or has_greys

    return {value for values in found for value in values if is_class(value)}


def values_in(file: Path) -> list[int]:
    """Return the values that a mask marks with. There are none if it is soft-edged, blank or unreadable."""
    try:
        values = None if file.suffix.lower() in JPEG_SUFFIXES else _values(file)
    except UnreadableError:
        return []
    if values is None:
        return []
    found = np.unique(values[values != 0]).tolist()
    if not found or len(found) > MAX_TYPES:
        return []
    if len(found) == 1 or found[-1] < _NUMBERS:
        return found
    numbers = [value for value in found if value != _VOID]
    has_void = found[-1] == _VOID and numbers[-1] < _NUMBERS
    if any(_is_blend(values, value) for value in (numbers if has_void else found)):
        return []
    return numbers if has_void else found


def _is_blend(values: NDArray[np.int32], value: int) -> bool:
    """Whether a value is only noise or a soft edge: it has no body, and is no line that lies clear of the others."""
    own = values == value
    if ndimage.minimum_filter(own, 3).any():
        return False
    near_others = ndimage.maximum_filter((values != 0) & ~own, 3)
    _, pieces = ndimage.label(own, np.ones((3, 3)))
    return bool(near_others[own].mean() > 0.5 or own.sum() < 4 * pieces)


def read_with_class(file: Path, mask: Path, value: int) -> tuple[Photo, Tensor]:
    """Read a photo, and the pixels of its mask that have one class."""
    photo = read_photo(file)
    return photo, lined_up(torch.from_numpy(_values(mask) == value), photo, f"The mask {mask.name}")


def value_name(value: int) -> str:
    """Write a class's value as a number, or its colour as RRGGBB."""
    return f"{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def listed_names(lines: Sequence[str], values: Sequence[int]) -> dict[int, str]:
    """Name the values from a list of classes, whose lines may also give colours as CVAT's `crack:255,0,0::` does."""
    rows = [line.split(":") for line in lines]
    names = [row[0].strip() for row in rows]
    first = 0 if names and names[0].strip("_").casefold() in ("background", "bg", "none", "unlabeled") else 1
    known = dict(enumerate(names, first))
    for name, row in zip(names, rows, strict=True):
        channels = row[1].split(",") if len(row) > 1 else []
        if len(channels) == 3 and all(channel.strip().isdecimal() for channel in channels):
            red, green, blue = map(int, channels)
            known[red if red == green == blue else _COLOUR + (red << 16) + (green << 8) + blue] = name
    return {value: known[value] for value in values if value in known}
