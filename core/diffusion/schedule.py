"""Noise schedules, and the two scales of a noisy latent.

A sampler holds x = clean + sigma * noise, as k-diffusion and ComfyUI do.
The UNet sees z = c_in(sigma) * x, which is the latent that the papers and diffusers write about.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..errors import InputError

MIN_STEPS = 2
MAX_STEPS = 500

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""Takes x and its sigma, and predicts the clean latent."""

Steer = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes x, its sigma and the next sigma, and returns the x that the sampling step is to start from."""


def c_in(sigma: Tensor) -> Tensor:
    """The factor that turns a sampler's x into the UNet's z."""
    return 1 / (1 + sigma**2).sqrt()


def uniform_sigmas(training_sigmas: Tensor, steps: int) -> Tensor:
    """Sigmas at evenly spaced timesteps, noisiest first: 981, 961 ... 1 for 50 steps."""
    stride = len(training_sigmas) // steps
    timesteps = torch.arange(steps - 1, -1, -1) * stride + 1
    return training_sigmas[timesteps]


def require_finite(latents: Tensor) -> Tensor:
    """Return the latents, unless the model has overflowed."""
    if not latents.isfinite().all():
        raise InputError("The model gave NaN or infinite values. Check its file and LoRAs, or run it in fp32.")
    return latents
