"""O2MAG's two changes to attention. Tensors are (batch, tokens, heads * width), as a UNet projects them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ....diffusion.attention import attend, attend_among
from ....diffusion.splits import Cells, Rows, Split, gather, on_device


@dataclass(frozen=True)
class Projections:
    """What a side branch injects into one layer: its keys and values, and during the warm start its queries."""

    keys: Tensor
    values: Tensor
    queries: Tensor | None = None

    @classmethod
    def joined(cls, branches: Sequence["Projections"]) -> "Projections":
        """Return one batch of all the branches' rows, with their keys and values padded to one length."""
        if len(branches) == 1:
            return branches[0]
        keys = pad_sequence([row for branch in branches for row in branch.keys], batch_first=True)
        values = pad_sequence([row for branch in branches for row in branch.values], batch_first=True)
        queries = [branch.queries for branch in branches if branch.queries is not None]
        return cls(keys, values, torch.cat(queries) if queries else None)

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes + (0 if self.queries is None else self.queries.nbytes)

    def at(self, rows: Rows, cells: Cells) -> "Projections":
        """Keep these rows' keys and values at these cells only. Gathering them is cheaper than masking the others."""
        return Projections(gather(self.keys, rows, cells.index), gather(self.values, rows, cells.index), self.queries)

    def to(self, device: torch.device) -> "Projections":
        queries = None if self.queries is None else self.queries.to(device)
        return Projections(self.keys.to(device), self.values.to(device), queries)


def inject(
    q: Tensor,
    target: Split,
    heads: int,
    temperature: float,
    *,
    reference: Projections,
    reference_rows: Rows,
    defect: Cells,
    normal: Projections,
    normal_rows: Rows,
) -> Tensor:
    """Tri-branch attention, Eq. 3 to 6: target cells attend to the real defect, and all others to the good photo.

    Each row of `q` reads its own row of each branch. `reference` holds only the keys and values of the `defect`.
    """

    def queries_at(cells: Cells, branch: Projections, rows: Rows) -> Tensor:
        if branch.queries is None:
            return gather(q, tuple(range(len(q))), cells.index)
        return gather(branch.queries, rows, cells.index)

    inside = queries_at(target.inside, reference, reference_rows)
    if inside.numel():
        chosen = on_device(reference_rows, q.device)
        keys, values = reference.keys.index_select(0, chosen), reference.values.index_select(0, chosen)
        inside = attend_among(inside, keys, values, heads, defect.real, temperature=temperature)
    outside = queries_at(target.outside, normal, normal_rows)
    if outside.numel():
        good = normal.at(normal_rows, target.outside)
        outside = attend_among(outside, good.keys, good.values, heads, target.outside.real)
    return target.merge(inside, outside)


def boost(
    q: Tensor, k: Tensor, v: Tensor, heads: int, is_boosted: Tensor, is_defect_token: Tensor, factor: float
) -> Tensor:
    """DAE's cross-attention, Eq. 10: the defect tokens' probabilities are multiplied by `factor` and renormalised.

    That equals adding ln(factor) to their logits, which fused attention can do. `is_boosted` is (batch, tokens).
    """
    bias = (is_defect_token * math.log(factor)).to(q)
    boosted = attend(q, k, v, heads, bias=bias.view(1, 1, 1, -1))
    return torch.where(is_boosted[..., None], boosted, attend(q, k, v, heads))
