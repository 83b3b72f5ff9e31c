"""Masks on the grids of a latent and of a UNet's layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError


def touched(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """The cells of `grid` that a boolean (H, W) mask touches, so that a thin defect never vanishes."""
    return F.adaptive_max_pool2d(mask[None].float(), (grid[0], grid[1]))[0] > 0


@dataclass(frozen=True)
class Split:
    """Token indices of one layer's grid, in and out of a mask."""

    inside: Tensor
    outside: Tensor


class Region:
    """A mask on the latent's cells, split for each layer's grid on first use."""

    def __init__(self, cells: Tensor) -> None:
        self.cells = cells
        self._splits: dict[tuple[object, ...], Split] = {}

    def split(self, grid: Sequence[int], like: Tensor) -> Split:
        """Halve as the UNet does, rounding odd sides up. The indices are on `like`'s device."""
        key = (*grid, like.device)
        if key not in self._splits:
            cells = self.cells[None].float()
            while cells.shape[1] > grid[0] or cells.shape[2] > grid[1]:
                cells = F.max_pool2d(cells, 2, ceil_mode=True)
            flat = touched(cells[0] > 0, grid).flatten().to(like.device)
            self._splits[key] = Split(flat.nonzero()[:, 0], (~flat).nonzero()[:, 0])
        return self._splits[key]


def latent_region(mask: Tensor, grid: Sequence[int]) -> Region:
    """The cells of a latent that the mask of its image touches."""
    (height, width), (rows, columns) = mask.shape, grid
    cell = max(height / rows, width / columns)
    if max(rows - height / cell, columns - width / cell) > 1:  # encoding trims less than one cell
        raise InputError(
            f"The mask is {width} x {height}, but the latent is {columns} x {rows} cells, which is another shape. "
            "Use the mask that belongs to the encoded image."
        )
    return Region(touched(mask, grid))
