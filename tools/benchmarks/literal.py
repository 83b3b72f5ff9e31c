"""O2MAG as docs/methods.md states it, sharing no code with the product: the tests' oracle, and the speed baseline.

It works on z and cumulative alphas, runs all six rows in one batch, and builds and masks every attention matrix.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ALPHAS = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2).cumprod(0).float()
BLOCKS = [(stage, number) for stage in ("input", "middle", "output") for number in range(12)]  # sorted, and in order

Case = Any
"""Has `reference_` and `normal_latent`, `reference_` and `target_mask`, `tokens`, and five encoded prompts."""


def timesteps(steps: int) -> list[int]:
    return [1 + 1000 // steps * index for index in reversed(range(steps))] + [0]


def move(z: Tensor, noise: Tensor, source: int, destination: int) -> Tensor:
    clean = (z - (1 - ALPHAS[source]).sqrt() * noise) / ALPHAS[source].sqrt()
    return ALPHAS[destination].sqrt() * clean + (1 - ALPHAS[destination]).sqrt() * noise


def predict(unet: nn.Module, z: Tensor, timestep: int, context: Tensor, patches: Any = None) -> Tensor:
    options = {"patches_replace": patches or {}}
    return unet(z, z.new_full((len(z),), timestep), context=context, transformer_options=options)


def invert(unet: nn.Module, z: Tensor, empty: Tensor, steps: int, rows: int) -> dict[int, Tensor]:
    def plain(q: Tensor, k: Tensor, v: Tensor, options: Any) -> Tensor:
        return attention(q, k, v, options["n_heads"])

    path, patches = {0: z}, {kind: dict.fromkeys(BLOCKS, plain) for kind in ("attn1", "attn2")}
    for lower, upper in pairwise(timesteps(steps)[::-1]):
        noise = predict(unet, path[lower].repeat(rows, 1, 1, 1), upper, empty.repeat(rows, 1, 1), patches)
        path[upper] = move(path[lower], noise[:1], lower, upper)
    return path


def cells(mask: Tensor, shape: Sequence[int]) -> Tensor:
    """`mask` is latent-sized."""
    factor = next(f for f in (1, 2, 4, 8) if [-(-side // f) for side in mask.shape] == list(shape))
    return F.max_pool2d(mask[None].float(), factor, ceil_mode=True).flatten() > 0


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    allowed: Tensor | None = None,
    divisor: float = 1.0,
    weights: Tensor | None = None,
) -> Tensor:
    q, k, v = (t.reshape(len(t), -1, heads, t.shape[2] // heads).transpose(1, 2) for t in (q, k, v))
    logits = q / (q.shape[-1] ** 0.5 * divisor) @ k.mT
    if allowed is not None:
        logits = logits.masked_fill(~allowed, -torch.inf)
    probabilities = logits.softmax(-1)
    if weights is not None:
        probabilities = probabilities * weights
        probabilities = probabilities / probabilities.sum(-1, keepdim=True)
    return (probabilities @ v).transpose(1, 2).flatten(2)


def guided_noise(
    unet: nn.Module,
    case: Case,
    latents: Sequence[Tensor],
    timestep: int,
    fraction: float,
    *,
    triag: bool = True,
    dae: bool = True,
    guidance: float = 7.5,
    first: tuple[str, int] = ("output", 5),
) -> Tensor:
    """Rows are reference, normal and target, each negative then positive. SD 1.5's layer 9 is in block `first`."""

    def self_attention(q: Tensor, k: Tensor, v: Tensor, options: Any) -> Tensor:
        heads, shape = options["n_heads"], options["activations_shape"][2:]
        out = attention(q, k, v, heads)
        warm = fraction < 0.1
        if triag and (warm or options["block"] >= first):
            r, t = cells(case.reference_mask, shape), cells(case.target_mask, shape)
            inside = attention(q[0:2] if warm else q[4:6], k[0:2], v[0:2], heads, r, 0.7 if dae and not warm else 1)
            outside = attention(q[2:4] if warm else q[4:6], k[2:4], v[2:4], heads, ~t)
            out[4:6] = torch.where(t[:, None], inside, outside)
        return out

    def cross_attention(q: Tensor, k: Tensor, v: Tensor, options: Any) -> Tensor:
        weights = q.new_ones(6, 1, q.shape[1], k.shape[1])
        if dae and 0.4 <= fraction < 0.8:
            for token in case.tokens:
                weights[5, 0, cells(case.target_mask, options["activations_shape"][2:]), token] = 100
        return attention(q, k, v, options["n_heads"], weights=weights)

    positives = (case.reference_cond, case.normal_cond, case.positive)
    context = torch.cat([row for positive in positives for row in (case.negative, positive)])
    patches = {"attn1": dict.fromkeys(BLOCKS, self_attention), "attn2": dict.fromkeys(BLOCKS, cross_attention)}
    noise = predict(unet, torch.cat(list(latents)).repeat_interleave(2, 0), timestep, context, patches)
    return noise[4:5] + guidance * (noise[5:6] - noise[4:5])


def run(unet: nn.Module, case: Case, steps: int, *, blend: bool = True, rows: int = 1, **switches: Any) -> Tensor:
    """The authors' inversions have 2 `rows`, which are alike."""
    latents = case.reference_latent, case.normal_latent
    reference, normal = (invert(unet, z, case.empty, steps, rows) for z in latents)
    levels = timesteps(steps)
    z = normal[levels[0]]
    for step, (now, then) in enumerate(pairwise(levels)):
        noise = guided_noise(unet, case, [reference[now], normal[now], z], now, step / steps, **switches)
        z = move(z, noise, now, then)
        if blend:
            z = torch.where(case.target_mask, z, normal[then])
    return z
