"""O2MAG's attention edits. Tensors are (rows, tokens, heads * width), as a UNet projects them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .cells import Split


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    return tokens.unflatten(2, (heads, -1)).transpose(1, 2)


def attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, *, temperature: float = 1.0, bias: Tensor | None = None
) -> Tensor:
    """Fused attention, with the logits divided by `temperature` and `bias` then added."""
    q, k, v = (split_heads(tokens, heads) for tokens in (q, k, v))
    scale = 1 / (temperature * math.sqrt(q.shape[-1]))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=scale).transpose(1, 2).flatten(2)


@dataclass(frozen=True)
class Source:
    """What a side branch lends to one layer: its keys and values, and perhaps its queries."""

    keys: Tensor
    values: Tensor
    queries: Tensor | None = None

    def at(self, cells: Tensor) -> "Source":
        return Source(self.keys[:, cells], self.values[:, cells], self.queries)

    def to(self, device: torch.device) -> "Source":
        return self._each(lambda tokens: tokens.to(device))

    def take(self, rows: Sequence[int]) -> "Source":
        if list(rows) == list(range(len(self.keys))):
            return self
        return self._each(lambda tokens: torch.stack([tokens[row] for row in rows]))

    def _each(self, change: Callable[[Tensor], Tensor]) -> "Source":
        return Source(change(self.keys), change(self.values), None if self.queries is None else change(self.queries))


def graft(q: Tensor, reference: Source, normal: Source, target: Split, heads: int, temperature: float) -> Tensor:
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
