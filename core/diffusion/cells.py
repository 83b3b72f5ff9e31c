"""Brings pixel masks down to the coarser grids of a latent and of a UNet's layers. A cell is one place on a grid."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError


def touched(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """Shrink a mask, or a batch of them, to `grid`. Every cell that it touches is marked, so a thin defect stays.

    The result is on the CPU, where the latents that it meets are kept, and where pooling takes any pair of sizes.
    """
    return F.adaptive_max_pool2d(mask[None].float().cpu(), (grid[0], grid[1]))[0] > 0


def latent_cells(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """Return the cells of a latent that its image's mask touches, and raise if the two differ in aspect ratio."""
    height, width = mask.shape
    rows, columns = grid
    cell = max(height / rows, width / columns)
    if max(rows - height / cell, columns - width / cell) > 1:  # encoding trims less than one cell
        raise InputError(
            f"The mask is {width} x {height}, but the latent is {columns} x {rows} cells, which is another shape. "
            "Use the mask that belongs to the encoded image."
        )
    return touched(mask, grid)
