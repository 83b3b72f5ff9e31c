"""Trajectories on a host model: by DDIM inversion, or by adding noise."""

import torch
from torch import Tensor

from ...comfy import passes
from ...comfy.model import Conditioning, Model, require_text_to_image, training_sigmas
from ...comfy.progress import Progress
from ...comfy.prompt import Encoded
from ...diffusion.cells import latent_region
from .equations import ddim


def model_latent(model: Model, latent: Tensor) -> Tensor:
    """VAE latents in the model's own scale."""
    return model.model.process_latent_in(latent.float())


def schedule(model: Model, steps: int, start: float = 0.0) -> Tensor:
    """DDIM's sigmas, less the share `start` of its steps. At least one step is left."""
    return ddim.schedule(training_sigmas(model), steps)[min(round(start * steps), steps - 1) :]


def invert(
    model: Model, latents: Tensor, empty: Conditioning, sigmas: Tensor, progress: Progress
) -> list[ddim.Trajectory]:
    """One unguided row a step, for each latent."""
    require_text_to_image(model)
    clean = model_latent(model, latents).to(model.load_device)
    prompts = Encoded.stack([Encoded.of(empty)], len(clean), clean.device)
    options = passes.back_end(model.model_options["transformer_options"], clean.device)
    with passes.loaded(model, clean.shape) as unet:

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            denoised = passes.denoise(unet, x, sigma, prompts, options)
            progress.step(denoised)
            return denoised

        return ddim.invert(denoise, clean, sigmas)


def noised(model: Model, sigmas: Tensor, latent: Tensor, seed: int) -> ddim.Trajectory:
    noise = torch.randn(latent.shape, generator=torch.Generator().manual_seed(seed))
    return ddim.noised(model_latent(model, latent).cpu(), sigmas, noise)


def shifted(model: Model, path: ddim.Trajectory, latent: Tensor, changed: Tensor) -> ddim.Trajectory:
    """A latent's trajectory, moved so that it ends at a changed one."""
    if changed is latent:
        return path
    return ddim.Trajectory(
        path.sigmas, path.latents + (model_latent(model, changed) - model_latent(model, latent)).cpu()
    )


def renoised(path: ddim.Trajectory, mask: Tensor, seed: int) -> ddim.Trajectory:
    """With fresh noise under the mask at its top. O2MAG is otherwise not random at all."""
    latents = path.latents.clone()
    noise = torch.randn(latents.shape[1:], generator=torch.Generator().manual_seed(seed))
    latents[0] = torch.where(
        latent_region(mask, latents.shape[2:]).cells, latents[-1] + path.sigmas[0] * noise, latents[0]
    )
    return ddim.Trajectory(path.sigmas, latents)


def start_latent(model: Model, trajectory: ddim.Trajectory) -> Tensor:
    """The LATENT that a sampler which adds no noise turns into the trajectory's noisiest point."""
    return model.model.process_latent_out(trajectory.latents[:1])
