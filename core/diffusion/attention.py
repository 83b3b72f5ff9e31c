"""Attention on tensors of shape (batch, tokens, heads * width), as a UNet projects them."""

import math

import torch.nn.functional as F
from torch import Tensor


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    return tokens.unflatten(2, (heads, -1)).transpose(1, 2)


def attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, *, temperature: float = 1.0, bias: Tensor | None = None
) -> Tensor:
    """Fused attention, with the logits divided by `temperature` and `bias` then added."""
    q, k, v = (split_heads(tokens, heads) for tokens in (q, k, v))
    scale = 1 / (temperature * math.sqrt(q.shape[-1]))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=scale).transpose(1, 2).flatten(2)
