"""Reads, writes and measures masks. A mask is an (H, W) boolean tensor that is true on the defect."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ..errors import InputError
from .photos import Box, Header, Photo, read_photo, upright

_FAINT = 32 / 255  # a mask with no brighter pixel than this may hold class numbers
_MOST_MID_TONES = 0.25  # of a file's pixels: with more, it is a photo
_CLEAR_OF_THE_BORDER = 0.1  # an area with less of the frame's border than this is what was painted
_ONE_COLOUR = 0.01
_FLAT = 5  # pixels: no soft edge or JPEG ripple is constant over a square this wide


class EmptyMaskError(InputError):
    """A mask marks nothing. It has a class of its own because a folder of masks may rightly hold a blank one."""


def read_mask(file: Path, photo: Photo | None = None) -> Tensor:
    """Read a mask, and line it up with `photo` if one is given.

    The mask is the bright pixels. In a file with transparency, it is the opaque or the transparent pixels, whichever
    are fewer.
    """
    name = f"The mask {file.name}"
    mask = mask_of(read_photo(file), name)
    return mask if photo is None else lined_up(mask, photo, name)


def mask_of(picture: Photo, name: str) -> Tensor:
    """Return what a picture marks, by the rules of `read_mask`. `name` is what messages call it."""
    if picture.array.shape[2] == 1:
        marked = picture.array[..., 0] == picture.white
        if 0 < np.count_nonzero(marked) == np.count_nonzero(picture.array):  # most masks are only black and white
            return torch.from_numpy(marked)
    return binarise(_soft_mask(picture, name), name)


def read_region(file: Path) -> Tensor:
    """Read a region that the user painted. Unlike a defect, it may cover most of the frame.

    A painting program leaves the paint opaque, whereas ComfyUI's mask editor makes it transparent in the photo.
    """
    picture = read_photo(file)
    name = f"The region {file.name}"
    if not _has_transparency(picture):
        return mask_of(picture, name)
    opaque = (_opacity(picture) > 0.5).numpy()
    border = np.concatenate([opaque[0], opaque[-1], opaque[:, 0], opaque[:, -1]]).mean()
    if min(border, 1 - border) < _CLEAR_OF_THE_BORDER:
        paint_is_opaque = border < 0.5
    else:
        paint_is_opaque = picture.array[..., :3][opaque].std(0).max() < _ONE_COLOUR * picture.white
    return torch.from_numpy(opaque if paint_is_opaque else ~opaque)


def lined_up(mask: Tensor, photo: Photo | Header, name: str) -> Tensor:
    """Turn and scale a mask so that it lies on its photo. `name` is for the message if that cannot be done."""
    sides_swapped = mask.shape != photo.size and mask.shape[::-1] == photo.size
    if photo.orientation > 4 and sides_swapped:  # drawn in a tool that ignores EXIF
        mask = torch.from_numpy(upright(mask.numpy(), photo.orientation))
    return fit(mask, photo.size, name)


def _has_transparency(picture: Photo) -> bool:
    return picture.array.shape[2] == 4 and bool(np.ptp(picture.array[..., 3]))


def _opacity(picture: Photo) -> Tensor:
    alpha = torch.from_numpy(picture.array[..., 3].astype(np.float32))
    return (alpha - alpha.min()) / (alpha.max() - alpha.min())


def _soft_mask(picture: Photo, name: str) -> Tensor:
    """Return how strongly each pixel is marked, from 0 to 1. Refuse a photo, or a mask of several classes."""
    if _has_transparency(picture):
        alpha = _opacity(picture)
        opaque_share = (alpha > 0.5).float().mean()
        return alpha if opaque_share < 0.5 else 1 - alpha
    channels = list(np.moveaxis(picture.array[..., :3], 2, 0))
    brightest = np.maximum.reduce(channels)
    floor = brightest.min() if np.ptp(brightest) else 0
    values = (brightest - floor).astype(np.float32) / picture.white
    peak = values.max()
    if peak >= _FAINT:
        mid_tones = (values > peak / 6) & (values < peak * 5 / 6)
        if mid_tones.mean() > _MOST_MID_TONES:
            raise InputError(f"{name} looks like a photo. Give the defect as white on black.")
        lost_by_threshold = (values > peak / 8) & (values <= peak / 2)
        if _has_flat_area(brightest, lost_by_threshold):
            raise InputError(f"{name} has areas of several brightnesses, as if of several classes. Keep one, white.")
    return torch.from_numpy(values)


def _has_flat_area(brightness: NDArray[np.integer], region: NDArray[np.bool_]) -> bool:
    """Return whether the region holds a square of constant brightness that is `_FLAT` pixels wide."""
    if not region.any():
        return False
    box = box_of(torch.from_numpy(region))
    inside = np.pad(brightness[box] * region[box], 1)
    flat = ndimage.morphological_gradient(inside, _FLAT) == 0
    return bool((flat & (inside > 0)).any())


def is_mask(file: Path) -> bool:
    """Return whether an image file reads as a mask: it has two tones, or only one if it is blank."""
    try:
        read_mask(file)
    except InputError as error:
        return isinstance(error, EmptyMaskError)
    return True


def binarise(values: Tensor, name: str) -> Tensor:
    """Threshold pixel values at half their peak, which reads 0/1, 0/255, soft-edged and JPEG masks alike."""
    peak = values.max()
    if not peak > 0:
        raise EmptyMaskError(f"{name} is empty. Paint the defect white on black.")
    if peak < _FAINT and ((values > 0) & (values < peak)).any():
        raise InputError(
            f"{name} has several near-black values, such as class numbers, and no bright ones. "
            "Paint one type of defect white on black."
        )
    return values > peak / 2


def fit(mask: Tensor, size: tuple[int, int] | torch.Size, name: str) -> Tensor:
    """Return the mask at its photo's `size`, scaling down a larger one that has the same aspect ratio.

    A mask of any other size cannot be lined up with the photo, and is refused. `name` is for that message.
    """
    height, width = mask.shape
    rows, columns = size
    if (height, width) == (rows, columns):
        return mask
    scale = width / columns
    if scale < 1.1 or abs(height / scale - rows) > 0.5:  # a few pixels more means a crop, not a finer drawing
        raise InputError(
            f"{name} is {width} x {height}, but its photo is {columns} x {rows}. Use the mask drawn on that photo."
        )
    return binarise(F.adaptive_avg_pool2d(mask[None].float(), (rows, columns))[0], name)


def mask_png(mask: Tensor) -> bytes:
    """Encode a mask as an 8-bit grey PNG of only 0 and 255, because readers disagree on anything between."""
    return Photo(mask.numpy()[..., None] * np.uint8(255)).png()


def bounds(mask: Tensor) -> tuple[int, int, int, int]:
    """Return the top, left, bottom and right of a mask that is not empty. The last two are exclusive."""
    rows = np.flatnonzero(mask.numpy().any(axis=1))
    columns = np.flatnonzero(mask.numpy()[rows[0] : rows[-1] + 1].any(axis=0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def box_of(mask: Tensor) -> Box:
    """Return the row and column slices of the bounding box of a mask that is not empty."""
    top, left, bottom, right = bounds(mask)
    return slice(top, bottom), slice(left, right)


def bounding_box(mask: Tensor) -> Tensor:
    """Return a mask of the same size in which the whole bounding box is filled."""
    box = torch.zeros_like(mask)
    box[box_of(mask)] = True
    return box


def union(masks: Iterable[Tensor]) -> Tensor:
    """Return the pixels that any of these masks marks. There must be at least one mask."""
    return reduce(torch.logical_or, masks)
