"""Computes attention on tensors of shape (batch, tokens, heads * width), which is how a UNet projects them."""

import math

import torch.nn.functional as F
from torch import Tensor


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """Reshape (batch, tokens, heads * width) to (batch, heads, tokens, width)."""
    return tokens.unflatten(2, (heads, -1)).transpose(1, 2)


def attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, *, temperature: float = 1.0, bias: Tensor | None = None
) -> Tensor:
    """Return fused multi-head attention, in which the logits are divided by `temperature` and `bias` is then added."""
    q, k, v = (split_heads(tokens, heads) for tokens in (q, k, v))
    scale = 1 / (temperature * math.sqrt(q.shape[-1]))
    by_head = F.scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=scale)
    return by_head.transpose(1, 2).flatten(2)
