"""O2MAG's attention edits. Tensors are (rows, tokens, heads * width), as a UNet projects them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ....diffusion.attention import attend
from ....diffusion.cells import Split


@dataclass(frozen=True)
class Projections:
    """What a side branch lends to one layer: its keys and values, and perhaps its queries."""

    keys: Tensor
    values: Tensor
    queries: Tensor | None = None

    def at(self, cells: Tensor) -> "Projections":
        return Projections(self.keys[:, cells], self.values[:, cells], self.queries)

    def to(self, device: torch.device) -> "Projections":
        return self._each(lambda tokens: tokens.to(device))

    def take(self, rows: Sequence[int]) -> "Projections":
        if list(rows) == list(range(len(self.keys))):
            return self
        return self._each(lambda tokens: torch.stack([tokens[row] for row in rows]))

    def _each(self, change: Callable[[Tensor], Tensor]) -> "Projections":
        return Projections(
            change(self.keys), change(self.values), None if self.queries is None else change(self.queries)
        )


def inject(
    q: Tensor, reference: Projections, normal: Projections, target: Split, heads: int, temperature: float
) -> Tensor:
    """Tri-branch attention: target cells read the reference's defect, all others the normal surface.

    A source that lends its queries replaces the target's too, which is the warm start.
    """
    out = torch.empty_like(q)
    for source, cells, divisor in ((reference, target.inside, temperature), (normal, target.outside, 1.0)):
        if len(cells):
            queries = q if source.queries is None else source.queries
            out[:, cells] = attend(queries[:, cells], source.keys, source.values, heads, temperature=divisor)
    return out


def boost(q: Tensor, k: Tensor, v: Tensor, heads: int, tokens: Tensor, factor: float) -> Tensor:
    """DAE's cross-attention half: the probabilities of `tokens` (one flag a key) times `factor`, renormalised."""
    return attend(q, k, v, heads, bias=(tokens * math.log(factor)).to(q).view(1, 1, 1, -1))
