"""Turns queries and keys into maps that show where a word is attended to, and which cells attend alike."""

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
_MAX_QUERIES = 1024  # the most rows of a self-attention matrix that are held in memory at once


@dataclass(frozen=True)
class LayerMap:
    """A word's share of attention, (rows, H, W), in a layer whose cells are `factor` latent cells wide."""

    factor: int
    shares: Tensor


def probabilities(q: Tensor, k: Tensor, heads: int) -> Tensor:
    """Return the (rows, queries, keys) attention probabilities in fp32, averaged over the heads."""
    q, k = split_heads(q.float(), heads), split_heads(k.float(), heads)
    logits = q @ k.mT / math.sqrt(q.shape[-1])
    return logits.softmax(-1).mean(1)


def word_shares(q: Tensor, k: Tensor, heads: int, flags: Tensor, grid: Sequence[int]) -> Tensor:
    """Return the share of each query's attention that goes to the flagged keys, as (rows, H, W) on `grid`."""
    return (probabilities(q, k, heads) @ flags.float()).unflatten(1, grid)


def soft_map(layers: Sequence[LayerMap], size: Sequence[int], factors: Collection[int] = PAPER_FACTORS) -> Tensor:
    """Average the layers that have one of `factors` on a latent of `size`, and scale each row's map to [0, 1].

    A map that is nearly flat comes back as all zeros.
    """
    enlarged = []
    for layer in layers:
        if layer.factor in factors:
            shares = F.interpolate(layer.shares[:, None], scale_factor=layer.factor, mode="bilinear")
            enlarged.append(shares[:, 0, : size[0], : size[1]])
    mean = torch.stack(enlarged).mean(0)
    lowest = mean.amin((1, 2), keepdim=True)
    highest = mean.amax((1, 2), keepdim=True)
    scaled = (mean - lowest) / (highest - lowest).clamp(min=1e-12)
    is_flat = highest - lowest <= _FLAT * highest
    return scaled.masked_fill(is_flat, 0)


def principal_components(q: Tensor, k: Tensor, heads: int) -> Tensor:
    """Project each query's self-attention on its three principal axes, as in Fig. 3 of the O2MAG paper.

    `q` and `k` hold one row, and the result is (queries, 3) in [0, 1]. The axes are fitted to an even sample of the
    queries, so a large layer's whole matrix never exists.
    """

    def attention_of(queries: Tensor) -> Tensor:
        """Return these queries' rows of the attention matrix, computed one head at a time to save memory."""
        total = q.new_zeros(())
        for head_q, head_k in zip(queries.chunk(heads, 2), k.chunk(heads, 2), strict=True):
            total = total + probabilities(head_q, head_k, 1)[0]
        return total / heads

    count = q.shape[1]
    sampled = torch.linspace(0, count - 1, min(_MAX_QUERIES, count)).round().long()
    sample = attention_of(q[:, sampled]).cpu()
    axes = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[:3].mT
    # An axis has no sign of its own, so make its largest entry positive.
    largest = axes.gather(0, axes.abs().argmax(0, keepdim=True))
    axes = axes * largest.sign()
    scores = torch.cat([attention_of(queries).cpu() @ axes for queries in q.split(_MAX_QUERIES, 1)])
    scores = scores - scores.amin(0)
    scores = F.pad(scores, (0, 3 - scores.shape[1]))  # a tiny layer has fewer than three axes
    return scores / scores.amax(0).clamp(min=1e-12)
