"""Anomaly-guided optimisation (AGO): fit a prompt's encoding to the reference photo."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Gradient = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a context, a sigma and a noise to the gradient of `loss` for that context."""


def loss(positive: Tensor, negative: Tensor, noisy: Tensor, sigma: Tensor, noise: Tensor, guidance: float) -> Tensor:
    """Eq. 7 with guidance, as the authors run it. `positive` and `negative` are predicted clean latents."""
    guided = negative + guidance * (positive - negative)
    return F.mse_loss((noisy - guided) / sigma, noise)


def optimise(
    gradient: Gradient, context: Tensor, shape: torch.Size, levels: Tensor, *, steps: int, rate: float, seed: int
) -> Tensor:
    """Adam in fp32, with a uniform timestep and fresh noise each step. Drawn on the CPU, they repeat anywhere."""
    generator = torch.Generator().manual_seed(seed)
    context = context.float().clone()
    adam = torch.optim.Adam([context], lr=rate)
    for _ in range(steps):
        sigma = levels[torch.randint(len(levels), (), generator=generator)]
        context.grad = gradient(context, sigma, torch.randn(shape, generator=generator))
        adam.step()
    return context.detach()
