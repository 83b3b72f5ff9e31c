"""Computes attention on tensors of shape (batch, tokens, heads * width), which is how a UNet projects them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_EXTRA_WIDTH = 8  # fused kernels take widths that are multiples of this
_HIDDEN = -4000.0  # eight of these still fit half precision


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


def attend_among(
    q: Tensor, k: Tensor, v: Tensor, heads: int, real: Tensor | None, *, temperature: float = 1.0
) -> Tensor:
    """Return attention to only those keys that are True in `real`, which is (batch, keys), or to all if it is None.

    Flash attention takes no mask. So each head gets a few more channels, whose product sinks the other keys' logits.
    """
    if real is None:
        return attend(q, k, v, heads, temperature=temperature)
    q, k, v = (tokens.unflatten(2, (heads, -1)) for tokens in (q, k, v))
    width = q.shape[-1]
    hidden = (~real * _HIDDEN).to(k.dtype)[:, :, None, None].expand(-1, -1, heads, _EXTRA_WIDTH)
    q = F.pad(q, (0, _EXTRA_WIDTH), value=1).flatten(2)
    k = torch.cat([k, hidden], dim=3).flatten(2)
    v = F.pad(v, (0, _EXTRA_WIDTH)).flatten(2)
    # `attend` divides by the root of the new width, which this temperature undoes.
    temperature *= math.sqrt(width / (width + _EXTRA_WIDTH))
    out = attend(q, k, v, heads, temperature=temperature)
    return out.unflatten(2, (heads, -1))[..., :width].flatten(2)
