"""Reading attention: where a word is attended to, and which cells attend alike."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .attention import split_heads

PAPER_FACTORS = (2, 4)
"""DriftRemover reads the layers at 1/2 and 1/4 of the latent's side."""

_FLAT = 0.1  # a map that varies by less than this share of its peak points nowhere
_ROWS = 1024  # of a self-attention matrix, held at once


@dataclass(frozen=True)
class LayerMap:
    """A word's share of attention, (rows, H, W), in a layer whose cells are `factor` latent cells wide."""

    factor: int
    shares: Tensor


def probabilities(q: Tensor, k: Tensor, heads: int) -> Tensor:
    """(rows, queries, keys), averaged over heads, in fp32."""
    q, k = split_heads(q.float(), heads), split_heads(k.float(), heads)
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1).mean(1)


def word_shares(q: Tensor, k: Tensor, heads: int, flags: Tensor, grid: Sequence[int]) -> Tensor:
    """The summed probability of the flagged keys, (rows, H, W)."""
    return (probabilities(q, k, heads) @ flags.float()).unflatten(1, grid)


def soft_map(layers: Sequence[LayerMap], size: Sequence[int], factors: Collection[int] = PAPER_FACTORS) -> Tensor:
    """The mean of the chosen layers on a latent of `size`, scaled to [0, 1]. A flat one is all zero."""
    enlarged = [
        F.interpolate(layer.shares[:, None], scale_factor=layer.factor, mode="bilinear")[:, 0, : size[0], : size[1]]
        for layer in layers
        if layer.factor in factors
    ]
    mean = torch.stack(enlarged).mean(0)
    low, high = mean.amin((1, 2), keepdim=True), mean.amax((1, 2), keepdim=True)
    return (mean - low) / (high - low).clamp(min=1e-12) * (high - low > _FLAT * high)


def principal_components(q: Tensor, k: Tensor, heads: int) -> Tensor:
    """Each query's self-attention on its three main axes, (queries, 3) in [0, 1]. O2MAG's Fig. 3, for one row.

    The axes are fitted to an even sample of the queries, so a large layer's whole matrix never exists.
    """

    def rows(queries: Tensor) -> Tensor:
        by_head = zip(queries.chunk(heads, 2), k.chunk(heads, 2), strict=True)
        return sum((probabilities(*head, 1)[0] for head in by_head), start=q.new_zeros(())) / heads

    sample = rows(q[:, torch.linspace(0, q.shape[1] - 1, min(_ROWS, q.shape[1])).round().long()]).cpu()
    axes = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[:3].mT
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # an axis has no sign of its own
    scores = torch.cat([rows(queries).cpu() @ axes for queries in q.split(_ROWS, 1)])
    scores = F.pad(scores - scores.amin(0), (0, 3 - scores.shape[1]))
    return scores / scores.amax(0).clamp(min=1e-12)
