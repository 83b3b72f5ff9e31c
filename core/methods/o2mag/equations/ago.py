"""Anomaly-guided optimisation (AGO), which fits a prompt's encoding to the reference photo."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Gradient = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes an encoded prompt, a sigma and a noise, and returns the gradient of `loss` for that prompt."""


def loss(positive: Tensor, negative: Tensor, x: Tensor, sigma: Tensor, noise: Tensor, guidance: float) -> Tensor:
    """Eq. 7 with guidance, as the authors run it. `positive` and `negative` are the clean latents predicted from x."""
    guided = negative + guidance * (positive - negative)
    predicted_noise = (x - guided) / sigma
    return F.mse_loss(predicted_noise, noise)


def optimise(
    gradient: Gradient,
    context: Tensor,
    latent_shape: torch.Size,
    training_sigmas: Tensor,
    *,
    steps: int,
    rate: float,
    seed: int,
) -> Tensor:
    """Run Adam on the encoded prompt in fp32, with a uniform timestep and fresh noise at each step.

    Both are drawn on the CPU, so that a seed gives the same draws on any device.
    """
    generator = torch.Generator().manual_seed(seed)
    context = context.float().clone()
    adam = torch.optim.Adam([context], lr=rate)
    for _ in range(steps):
        timestep = torch.randint(len(training_sigmas), (), generator=generator)
        noise = torch.randn(latent_shape, generator=generator)
        context.grad = gradient(context, training_sigmas[timestep], noise)
        adam.step()
    return context.detach()
