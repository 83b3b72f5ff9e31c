"""Brings pixel masks down to the coarser grids of a latent and of a UNet's layers. A cell is one place on a grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError


def touched(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """Shrink a boolean (H, W) mask to `grid`, marking every cell that it touches so a thin defect never vanishes.

    The result is on the CPU, where the latents that it meets are kept, and where pooling takes any pair of sizes.
    """
    return F.adaptive_max_pool2d(mask[None].float().cpu(), (grid[0], grid[1]))[0] > 0


@dataclass(frozen=True)
class Split:
    """The indices of one layer's tokens, divided into those inside a mask and those outside it."""

    inside: Tensor
    outside: Tensor


class Region:
    """A mask on a latent's cells, which caches its `Split` for each layer's grid on first use."""

    def __init__(self, cells: Tensor) -> None:
        self.cells = cells
        self._splits: dict[tuple[object, ...], Split] = {}

    def split(self, grid: Sequence[int], like: Tensor) -> Split:
        """Return the tokens inside and outside the mask on a layer's grid, as indices on `like`'s device.

        The mask is halved step by step as the UNet halves its features, with odd sides rounded up.
        """
        key = (*grid, like.device)
        if key not in self._splits:
            cells = self.cells[None].float()
            while cells.shape[1] > grid[0] or cells.shape[2] > grid[1]:
                cells = F.max_pool2d(cells, 2, ceil_mode=True)
            masked = touched(cells[0] > 0, grid).flatten()
            inside, outside = (tokens.nonzero()[:, 0].to(like.device) for tokens in (masked, ~masked))
            self._splits[key] = Split(inside, outside)
        return self._splits[key]


def latent_region(mask: Tensor, grid: Sequence[int]) -> Region:
    """Return the cells of a latent that its image's mask touches, and raise if the two differ in aspect ratio."""
    height, width = mask.shape
    rows, columns = grid
    cell = max(height / rows, width / columns)
    if max(rows - height / cell, columns - width / cell) > 1:  # encoding trims less than one cell
        raise InputError(
            f"The mask is {width} x {height}, but the latent is {columns} x {rows} cells, which is another shape. "
            "Use the mask that belongs to the encoded image."
        )
    return Region(touched(mask, grid))
