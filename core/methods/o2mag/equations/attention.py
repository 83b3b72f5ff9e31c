"""O2MAG's two changes to attention. Tensors are (batch, tokens, heads * width), as a UNet projects them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ....diffusion.attention import attend
from ....diffusion.cells import Split


@dataclass(frozen=True)
class Projections:
    """What a side branch injects into one layer: its keys and values, and during the warm start its queries."""

    keys: Tensor
    values: Tensor
    queries: Tensor | None = None

    def at(self, cells: Tensor) -> "Projections":
        """Keep the keys and values of these cells only. Gathering them is cheaper than masking the others."""
        return Projections(self.keys[:, cells], self.values[:, cells], self.queries)

    def to(self, device: torch.device) -> "Projections":
        return self._map(lambda tokens: tokens.to(device))

    def take(self, rows: Sequence[int]) -> "Projections":
        """Reorder or repeat the rows of the batch."""
        if list(rows) == list(range(len(self.keys))):
            return self
        return self._map(lambda tokens: torch.stack([tokens[row] for row in rows]))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Projections":
        queries = None if self.queries is None else change(self.queries)
        return Projections(change(self.keys), change(self.values), queries)


def inject(
    q: Tensor, reference: Projections, normal: Projections, target: Split, heads: int, temperature: float
) -> Tensor:
    """Tri-branch attention, Eq. 3 to 6: target cells attend to the real defect, and all others to the good photo."""

    def attend_to(branch: Projections, cells: Tensor, temperature: float) -> Tensor:
        queries = q if branch.queries is None else branch.queries
        return attend(queries[:, cells], branch.keys, branch.values, heads, temperature=temperature)

    out = torch.empty_like(q)
    if len(target.inside):
        out[:, target.inside] = attend_to(reference, target.inside, temperature)
    if len(target.outside):
        out[:, target.outside] = attend_to(normal, target.outside, 1.0)
    return out


def boost(q: Tensor, k: Tensor, v: Tensor, heads: int, is_defect_token: Tensor, factor: float) -> Tensor:
    """DAE's cross-attention, Eq. 10: the defect tokens' probabilities are multiplied by `factor` and renormalised.

    That equals adding ln(factor) to their logits, which fused attention can do.
    """
    bias = (is_defect_token * math.log(factor)).to(q)
    return attend(q, k, v, heads, bias=bias.view(1, 1, 1, -1))
