"""Reading and writing masks. A mask is an (H, W) boolean tensor, true on the defect."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..errors import InputError
from .photos import Box, Photo, read_photo, upright

_FAINT = 32 / 255
_MOST_MID_TONES = 0.25  # of a file's pixels: with more, it is a photo
_FLAT = 5  # pixels: no soft edge or JPEG ripple is level over a square this wide


class EmptyMaskError(InputError):
    """A folder of masks may hold a blank one without being wrong."""


def read_mask(file: Path, photo: Photo | None = None) -> Tensor:
    """The bright pixels or, in a file with transparency, its smaller side. With a photo, it is lined up with that."""
    name = f"The mask {file.name}"
    mask = binarise(_marks(read_photo(file), name), name)
    if photo is None:
        return mask
    if photo.orientation > 4 and mask.shape != photo.size == mask.shape[::-1]:  # drawn in a tool that ignores EXIF
        mask = torch.from_numpy(upright(mask.numpy(), photo.orientation))
    return fit(mask, photo.size, name)


def _marks(picture: Photo, name: str) -> Tensor:
    if picture.array.shape[2] == 4 and np.ptp(picture.array[..., 3]):
        alpha = torch.from_numpy(picture.array[..., 3].astype(np.float32))
        alpha = (alpha - alpha.min()) / (alpha.max() - alpha.min())
        return alpha if (alpha > 0.5).float().mean() < 0.5 else 1 - alpha
    brightest = np.maximum.reduce(list(np.moveaxis(picture.array[..., :3], 2, 0)))
    floor = brightest.min() if np.ptp(brightest) else 0
    levels = (brightest - floor).astype(np.float32) / picture.white
    if (peak := levels.max()) >= _FAINT:
        if ((levels > peak / 6) & (levels < peak * 5 / 6)).mean() > _MOST_MID_TONES:
            raise InputError(f"{name} looks like a photo. Give the defect as white on black.")
        lost = (levels > peak / 8) & (levels <= peak / 2)
        if lost.any():
            box = box_of(torch.from_numpy(lost))
            dim = np.pad(brightest[box] * lost[box], 1)
            if ((dim > 0) & (ndimage.morphological_gradient(dim, _FLAT) == 0)).any():
                raise InputError(
                    f"{name} has areas of several brightnesses, as if of several classes. Keep one, white."
                )
    return torch.from_numpy(levels)


def is_mask(file: Path) -> bool:
    """Whether it has two tones, or one."""
    try:
        read_mask(file)
    except InputError as error:
        return isinstance(error, EmptyMaskError)
    return True


def binarise(levels: Tensor, name: str) -> Tensor:
    """Cut at half the peak, which reads 0/1, 0/255, soft-edged and JPEG masks alike."""
    peak = levels.max()
    if not peak > 0:
        raise EmptyMaskError(f"{name} is empty. Paint the defect white on black.")
    if peak < _FAINT and ((levels > 0) & (levels < peak)).any():
        raise InputError(
            f"{name} has several near-black values, such as class numbers, and no bright ones. "
            "Paint one type of defect white on black."
        )
    return levels > peak / 2


def fit(mask: Tensor, size: tuple[int, int] | torch.Size, name: str) -> Tensor:
    """A larger mask of the photo's shape is scaled down. Any other cannot be lined up with the photo."""
    (height, width), (rows, columns) = mask.shape, size
    if (height, width) == (rows, columns):
        return mask
    scale = width / columns
    if scale < 1.1 or abs(height / scale - rows) > 0.5:  # a few pixels more means a crop, not a finer drawing
        raise InputError(
            f"{name} is {width} x {height}, but its photo is {columns} x {rows}. Use the mask drawn on that photo."
        )
    return binarise(F.adaptive_avg_pool2d(mask[None].float(), (rows, columns))[0], name)


def mask_png(mask: Tensor) -> bytes:
    """8-bit grey, 0 or 255: readers disagree on anything between."""
    return Photo(mask.numpy()[..., None] * np.uint8(255)).png()


def bounds(mask: Tensor) -> tuple[int, int, int, int]:
    """Top, left, bottom and right of a mask that is not empty; the last two are exclusive."""
    rows, columns = (np.flatnonzero(mask.numpy().any(other)) for other in (1, 0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def box_of(mask: Tensor) -> Box:
    top, left, bottom, right = bounds(mask)
    return slice(top, bottom), slice(left, right)


def bounding_box(mask: Tensor) -> Tensor:
    box = torch.zeros_like(mask)
    box[box_of(mask)] = True
    return box
