"""O2MAG's sampling loop as a ComfyUI SAMPLER."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...comfy import sampling
from ...comfy.guides import Guide, SamplerState, steering
from ...comfy.model import Conditioning, Model
from ...comfy.sampling import Sampler, SamplerRun
from ...diffusion.cells import latent_cells
from ...errors import InputError
from ...progress import Progress
from .equations import ddim
from .equations.ddim import Trajectory
from .inversion import start_latent


def background_sampler(
    backgrounds: Sequence[Trajectory], masks: Sequence[Tensor], guides: Sequence[Guide] = ()
) -> Sampler:
    """A DDIM sampler that keeps the background outside the mask.

    Give one background and mask for each latent of a batch, or one for all.
    """
    first = backgrounds[0]
    targets = torch.stack([latent_cells(mask, first.latents.shape[2:]) for mask in masks])

    def loop(run: SamplerRun, x: Tensor, sigmas: Tensor) -> Tensor:
        first.require(sigmas, x)
        if run.noise.any() and torch.allclose(run.start_latent, first.latents[:1].to(x), atol=1e-3):
            raise InputError("DDIM Invert's start latent is already noisy. Feed the sampler from DisableNoise.")
        state = SamplerState(run.unet, targets.to(x.device), concat=None)
        steer = steering(run, guides, state, x)
        return ddim.sample(run.denoise, x, sigmas, ddim.Trajectories(backgrounds), targets[:, None], steer)

    return sampling.custom_sampler(loop)


def redraw(
    model: Model,
    backgrounds: Sequence[Trajectory],
    masks: Sequence[Tensor],
    positive: Conditioning,
    negative: Conditioning,
    *,
    guidance: float,
    progress: Progress,
) -> Tensor:
    """Sample the masked cells from the noisiest point of each trajectory, and return the VAE latents."""
    start = torch.cat([start_latent(model, background) for background in backgrounds])
    return sampling.sample(
        model,
        background_sampler(backgrounds, masks),
        backgrounds[0].sigmas,
        positive=positive,
        negative=negative,
        guidance=guidance,
        start=start,
        noise=torch.zeros_like(start),
        seed=0,
        progress=progress,
    )
