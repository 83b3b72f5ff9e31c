"""Reading masks. A mask is an (H, W) boolean tensor, true on the defect."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .photos import read_photo

_FAINT = 32 / 255


def read_mask(file: Path, size: Sequence[int]) -> Tensor:
    """The mask for a photo of `size` (H, W): the bright pixels or, in a file with transparency, its smaller side."""
    pixels = read_photo(file).pixels
    levels = pixels[..., :3].amax(2)
    if pixels.shape[2] == 4 and (opaque := pixels[..., 3] > 0.5).any() and not opaque.all():
        levels = (opaque if opaque.float().mean() < 0.5 else ~opaque).float()
    name = f"The mask {file.name}"
    return fit(binarise(levels, name), size, name)


def binarise(levels: Tensor, name: str) -> Tensor:
    """Cut at half the peak, which reads 0/1, 0/255, soft-edged and JPEG masks alike."""
    peak = levels.max()
    if not peak > 0:
        raise InputError(f"{name} is empty. Paint the defect white on black.")
    if peak < _FAINT and len(levels.unique()) > 2:
        raise InputError(f"{name} has several near-black values and no bright ones. Paint the defect white on black.")
    return levels > peak / 2


def fit(mask: Tensor, size: Sequence[int], name: str) -> Tensor:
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


def bounds(mask: Tensor) -> tuple[int, int, int, int]:
    """Top, left, bottom and right of a mask that is not empty; the last two are exclusive."""
    rows, columns = (mask.any(dim=other).nonzero()[:, 0] for other in (1, 0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def bounding_box(mask: Tensor) -> Tensor:
    top, left, bottom, right = bounds(mask)
    box = torch.zeros_like(mask)
    box[top:bottom, left:right] = True
    return box
