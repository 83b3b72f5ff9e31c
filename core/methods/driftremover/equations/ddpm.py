"""DriftRemover's sampling loop: ancestral steps inside a coarse mask."""

from itertools import pairwise

import torch
from torch import Tensor

from ...o2mag.equations import ddim


def schedule(levels: Tensor, steps: int) -> Tensor:
    """Sigmas at timesteps 951, 901 ... 1 for 20 steps, then 0."""
    return torch.cat([ddim.schedule(levels, steps)[:-1], levels.new_zeros(1)])


def sample(
    denoise: ddim.Denoiser,
    x: Tensor,
    sigmas: Tensor,
    good: Tensor,
    coarse: Tensor,
    *,
    steer: ddim.Steer,
    generator: torch.Generator,
) -> Tensor:
    """Algorithm 1. After each step, cells outside `coarse` take the `good` latent, noised to the level reached."""
    for high, low in pairwise(sigmas):
        x = steer(x, high, low)
        noise = torch.randn(x.shape, generator=generator).to(x)
        kept = (low / high) ** 2
        x = denoise(x, high).lerp(x, kept) + low * (1 - kept).sqrt() * noise
        x = torch.where(coarse, x, good + low * noise)
    return ddim.finite(x)
