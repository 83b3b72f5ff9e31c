"""Trajectories on a ComfyUI model: by DDIM inversion, or by adding noise. Latents come in as the VAE gives them."""

import torch
from torch import Tensor

from ...comfy import passes
from ...comfy.model import Conditioning, Model, is_inpainting, require_supported, training_sigmas
from ...comfy.prompt import Encoded
from ...diffusion.cells import latent_cells
from ...errors import InputError
from ...progress import Progress
from .equations import ddim
from .equations.ddim import Trajectory


def require_text_to_image(model: Model) -> None:
    require_supported(model)
    if is_inpainting(model):
        raise InputError("O2MAG needs a text-to-image checkpoint. Inpainting ones work only with DriftRemover.")


def model_latent(model: Model, latent: Tensor) -> Tensor:
    """Convert VAE latents to the model's own scale."""
    return model.model.process_latent_in(latent.float())


def start_latent(model: Model, trajectory: Trajectory) -> Tensor:
    """The LATENT that a sampler which adds no noise turns into the trajectory's noisiest point."""
    return model.model.process_latent_out(trajectory.latents[:1])


def schedule(model: Model, steps: int, start: float = 0.0) -> Tensor:
    """DDIM's sigmas for this model, from the fraction `start` of its steps on."""
    return ddim.schedule(training_sigmas(model), steps)[ddim.skipped_steps(steps, start) :]


def invert(model: Model, latents: Tensor, empty: Conditioning, sigmas: Tensor, progress: Progress) -> list[Trajectory]:
    """Invert each latent under the `empty` prompt with no guidance, at one UNet evaluation a step."""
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


def noised(model: Model, latent: Tensor, sigmas: Tensor, seed: int) -> Trajectory:
    """A trajectory that costs no UNet evaluation."""
    return ddim.noised(model_latent(model, latent).cpu(), sigmas, _noise(latent.shape, seed))


def cut_paste_start(model: Model, good: Trajectory, pasted: Tensor, start: float = 0.0) -> Trajectory:
    """The good photo's trajectory from the fraction `start` on, shifted so that it leads to the `pasted` latent."""
    good.require(good.sigmas, pasted)
    skipped = ddim.skipped_steps(len(good.sigmas) - 1, start)
    remaining = Trajectory(good.sigmas[skipped:], good.latents[skipped:])
    return ddim.ending_at(remaining, model_latent(model, pasted).cpu())


def renoised(path: Trajectory, mask: Tensor, seed: int) -> Trajectory:
    """The trajectory with fresh noise under the mask at its start."""
    cells = latent_cells(mask, path.latents.shape[2:])
    return ddim.renoised(path, cells, _noise(path.latents.shape[1:], seed))


def _noise(shape: torch.Size, seed: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
