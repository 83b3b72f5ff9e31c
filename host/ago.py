"""AGO on a host model."""

from dataclasses import dataclass

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..methods import ago
from ..methods.settings import Settings
from . import passes
from .cache import remembered
from .fingerprint import fingerprint, of_model
from .gradient import value_and_gradient
from .inversion import model_latent
from .model import Conditioning, Model, noise_levels, require_text_to_image
from .progress import Progress
from .prompt import context_of


@dataclass(frozen=True)
class Objective:
    """AGO's loss on one reference latent, as a function of the positive context."""

    unet: BaseModel
    latent: Tensor
    negative: Tensor
    guidance: float

    def __call__(self, context: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and its gradient. Only the positive row is differentiated."""
        sigma, noise = sigma.to(self.latent), noise.to(self.latent)
        noisy = self.latent + sigma * noise
        with torch.inference_mode():
            negative = passes.denoise(self.unet, noisy, sigma, self.negative, passes.DIFFERENTIABLE)

        def loss(tracked: Tensor) -> Tensor:
            positive = passes.denoise(self.unet, noisy, sigma, tracked, passes.DIFFERENTIABLE)
            return ago.loss(positive, negative, noisy, sigma, noise, self.guidance)

        return value_and_gradient(loss, context)


def optimise_prompt(
    model: Model,
    latent: Tensor,
    positive: Conditioning,
    negative: Conditioning,
    *,
    settings: Settings,
    seed: int,
    progress: Progress,
) -> Conditioning:
    require_text_to_image(model)
    if not settings.ago_steps:
        return positive
    inputs = latent, context_of(positive), context_of(negative)
    name = fingerprint(of_model(model), inputs, settings.ago_steps, settings.ago_rate, settings.guidance, seed)
    found = remembered(f"prompt-{name}", lambda: {"context": optimise(model, *inputs, settings, seed, progress)})
    return [[found["context"], positive[0][1].copy()]]


def optimise(
    model: Model, latent: Tensor, start: Tensor, negative: Tensor, settings: Settings, seed: int, progress: Progress
) -> Tensor:
    """The optimised context, with no cache."""
    clean, start, negative = (tensor.to(model.load_device) for tensor in (model_latent(model, latent), start, negative))
    with passes.loaded(model, clean.shape, backward=True) as unet:
        objective = Objective(unet, clean, negative, settings.guidance)

        def gradient(context: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
            progress.step(clean)
            return objective(context, sigma, noise)[1]

        levels = noise_levels(model)
        return ago.optimise(
            gradient, start, clean.shape, levels, steps=settings.ago_steps, rate=settings.ago_rate, seed=seed
        )
