"""The DDIM sampler that keeps the background, as a host SAMPLER."""

from collections.abc import Callable
from itertools import count
from typing import Any

import comfy.sample
import comfy.samplers
import torch
from torch import Tensor

from ..errors import InputError
from ..methods import ddim
from ..methods.cells import latent_region
from .inversion import start_latent
from .model import Conditioning, Model
from .progress import Progress


def background_sampler(background: ddim.Trajectory, mask: Tensor) -> comfy.samplers.KSAMPLER:
    target = latent_region(mask, background.latents.shape[2:]).cells

    def run(
        model: Any,
        x: Tensor,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Callable[..., None] | None,
        **_: Any,
    ) -> Tensor:
        background.require(sigmas, x)
        if model.noise.any() and torch.allclose(model.latent_image, background.latents[:1].to(x), atol=1e-3):
            raise InputError("DDIM Invert's start latent is already noisy. Feed the sampler from DisableNoise.")
        steps = count()

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            denoised = model(x, sigma.repeat(len(x)), **extra_args)
            if callback is not None:
                callback({"i": next(steps), "x": x, "denoised": denoised, "sigma": sigma, "sigma_hat": sigma})
            return denoised

        return ddim.sample(denoise, x, sigmas, background, target)

    return comfy.samplers.KSAMPLER(run)


def redraw(
    model: Model,
    background: ddim.Trajectory,
    mask: Tensor,
    positive: Conditioning,
    negative: Conditioning,
    *,
    guidance: float,
    progress: Progress,
) -> Tensor:
    """Sample the masked cells from the top of the trajectory, as SamplerCustomAdvanced does in a graph."""
    start = start_latent(model, background)
    return comfy.sample.sample_custom(
        model,
        noise=torch.zeros_like(start),
        cfg=guidance,
        sampler=background_sampler(background, mask),
        sigmas=background.sigmas,
        positive=positive,
        negative=negative,
        latent_image=start,
        callback=lambda _step, denoised, _x, _total: progress.step(denoised),
        seed=0,
    )
