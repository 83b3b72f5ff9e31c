"""DriftRemover's sampling loop: ancestral (DDPM) steps inside a coarse mask."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ....diffusion.schedule import Denoiser, Steer, require_finite, uniform_sigmas


def schedule(training_sigmas: Tensor, steps: int) -> Tensor:
    """Sigmas at timesteps 951, 901 ... 1 for 20 steps, and then 0."""
    return torch.cat([uniform_sigmas(training_sigmas, steps), training_sigmas.new_zeros(1)])


def step_noise(seeds: Sequence[int], shape: Sequence[int], steps: int) -> Tensor:
    """The fresh noise of every step, as (steps, *shape). Give a seed for each latent of the batch, or one for all."""
    rows = shape[0] // len(seeds)
    streams = []
    for seed in seeds:
        # The seed's complement, so that the steps' noise is not the start noise again.
        generator = torch.Generator().manual_seed(~seed % 2**64)
        streams.append(torch.stack([torch.randn(rows, *shape[1:], generator=generator) for _ in range(steps)]))
    return torch.cat(streams, dim=1)


def sample(
    denoise: Denoiser,
    x: Tensor,
    sigmas: Tensor,
    good: Tensor,
    coarse: Tensor,
    *,
    steer: Steer,
    noises: Tensor,
) -> Tensor:
    """Algorithm 1. After each step, the cells outside `coarse` take the `good` latent, noised to the sigma reached."""
    for (sigma, sigma_next), noise in zip(pairwise(sigmas), noises, strict=True):
        x = steer(x, sigma, sigma_next)
        denoised = denoise(x, sigma)

        variance_ratio = (sigma_next / sigma) ** 2
        posterior_mean = denoised.lerp(x, variance_ratio)
        posterior_deviation = sigma_next * (1 - variance_ratio).sqrt()
        x = posterior_mean + posterior_deviation * noise

        background = good + sigma_next * noise
        x = torch.where(coarse, x, background)
    return require_finite(x)
