"""DDIM inversion on a host model."""

from torch import Tensor

from ..errors import InputError
from ..methods import ddim
from . import passes
from .model import Conditioning, Model, noise_levels, require_text_to_image
from .progress import Progress
from .prompt import context_of


def model_latent(model: Model, latent: Tensor) -> Tensor:
    """One VAE latent, in the model's own scale and on its device."""
    require_text_to_image(model)
    if len(latent) != 1:
        raise InputError(f"This node takes one image's latent but got {len(latent)}. Pick one with Latent From Batch.")
    return model.model.process_latent_in(latent.float()).to(model.load_device)


def invert(model: Model, latent: Tensor, empty: Conditioning, steps: int, progress: Progress) -> ddim.Trajectory:
    """One unguided row a step."""
    clean = model_latent(model, latent)
    context = context_of(empty).to(clean.device)
    options = passes.back_end(model.model_options["transformer_options"], clean.device)
    with passes.loaded(model, clean.shape) as unet:

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            denoised = passes.denoise(unet, x, sigma, context, options)
            progress.step(denoised)
            return denoised

        return ddim.invert(denoise, clean, ddim.schedule(noise_levels(model), steps))


def start_latent(model: Model, trajectory: ddim.Trajectory) -> Tensor:
    """The LATENT that a sampler which adds no noise turns into the trajectory's noisiest point."""
    return model.model.process_latent_out(trajectory.latents[:1])
