"""Divides a layer's tokens into those inside a mask and those outside it, for a whole batch of masks at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .cells import latent_cells, touched

Rows = tuple[int, ...]
"""For each row of a batch, the number of the row, or of the mask, that it reads."""


@lru_cache(256)
def on_device(rows: Rows, device: torch.device) -> Tensor:
    """Return the rows as a tensor. It is kept, because every copy to a device waits for that device."""
    return torch.tensor(rows, device=device)


def gather(tokens: Tensor, rows: Rows, index: Tensor) -> Tensor:
    """Return `tokens[rows[n], index[n]]` for each n, from (batch, tokens, width) tokens."""
    flat_index = index + on_device(rows, tokens.device)[:, None] * tokens.shape[1]
    return tokens.flatten(0, 1).index_select(0, flat_index.flatten()).unflatten(0, index.shape)


@dataclass(frozen=True)
class Cells:
    """The indices of some tokens in each row, padded to the length of the longest row.

    `real` is False at the padding. It is None if there is no padding, as in a batch with one mask.
    """

    index: Tensor
    real: Tensor | None

    @classmethod
    def of(cls, chosen: Tensor, device: torch.device) -> "Cells":
        """List the tokens that are True in each row of a (rows, tokens) tensor."""
        longest = int(chosen.sum(1).max())
        real, index = (part[:, :longest] for part in chosen.sort(dim=1, descending=True, stable=True))
        return cls(index.to(device), None if real.all() else real.to(device))


@dataclass(frozen=True)
class Split:
    """One layer's tokens, divided by each row's mask.

    `is_inside` flags the tokens, and `slots` says where each stands once the inside and the outside are joined.
    """

    inside: Cells
    outside: Cells
    is_inside: Tensor
    slots: Tensor

    @classmethod
    def of(cls, is_inside: Tensor, device: torch.device) -> "Split":
        inside, outside = Cells.of(is_inside, device), Cells.of(~is_inside, device)
        first_outside = inside.index.shape[1]
        slots = torch.where(is_inside, is_inside.cumsum(1), first_outside + (~is_inside).cumsum(1)) - 1
        return cls(inside, outside, is_inside.to(device), slots.to(device))

    def merge(self, inside: Tensor, outside: Tensor) -> Tensor:
        """Put the tokens of both sides back in their places, and drop the padding."""
        return gather(torch.cat([inside, outside], dim=1), tuple(range(len(inside))), self.slots)


class Masks:
    """Masks on the cells of a latent whose height and width are `grid`. Each `split` is computed once."""

    def __init__(self, masks: Sequence[Tensor], grid: Sequence[int]) -> None:
        self._cells = torch.stack([latent_cells(mask, grid) for mask in masks])
        self.split = cache(self._split)

    def __len__(self) -> int:
        return len(self._cells)

    def _split(self, rows: Rows, grid: tuple[int, int], device: torch.device) -> Split:
        """Split a layer's tokens by these masks.

        The masks are halved step by step as the UNet halves its features, with odd sides rounded up.
        """
        cells = self._cells[list(rows)].float()
        while cells.shape[1] > grid[0] or cells.shape[2] > grid[1]:
            cells = F.max_pool2d(cells, 2, ceil_mode=True)
        return Split.of(touched(cells, grid).flatten(1), device)
