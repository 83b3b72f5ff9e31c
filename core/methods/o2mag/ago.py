"""AGO on a host model."""

from dataclasses import dataclass, replace

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ...comfy import passes
from ...comfy.cache import remembered
from ...comfy.fingerprint import fingerprint, of_model
from ...comfy.gradient import value_and_gradient
from ...comfy.model import Conditioning, Model, require_text_to_image, training_sigmas
from ...comfy.progress import Progress
from ...comfy.prompt import Encoded
from ..settings import O2MAGConfig
from .equations import ago
from .inversion import model_latent


@dataclass(frozen=True)
class Objective:
    """AGO's loss on one reference latent, as a function of the positive context."""

    unet: BaseModel
    latent: Tensor
    positive: Encoded
    negative: Encoded
    guidance: float

    def __call__(self, context: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and its gradient. Only the positive row is differentiated."""
        sigma, noise = sigma.to(self.latent), noise.to(self.latent)
        noisy = self.latent + sigma * noise
        with torch.inference_mode():
            negative = passes.denoise(self.unet, noisy, sigma, self.negative, passes.DIFFERENTIABLE)

        def loss(tracked: Tensor) -> Tensor:
            prompt = replace(self.positive, context=tracked)
            positive = passes.denoise(self.unet, noisy, sigma, prompt, passes.DIFFERENTIABLE)
            return ago.loss(positive, negative, noisy, sigma, noise, self.guidance)

        return value_and_gradient(loss, context)


def optimise_prompt(
    model: Model,
    latent: Tensor,
    positive: Conditioning,
    negative: Conditioning,
    *,
    settings: O2MAGConfig,
    seed: int,
    progress: Progress,
) -> Conditioning:
    require_text_to_image(model)
    if not settings.ago_steps:
        return positive
    inputs = latent, Encoded.of(positive), Encoded.of(negative)
    read = latent, [(prompt.context, prompt.vector(model.model, latent)) for prompt in inputs[1:]]
    name = fingerprint(of_model(model), read, settings.ago_steps, settings.ago_rate, settings.guidance, seed)
    found = remembered(f"prompt-{name}", lambda: {"context": optimise(model, *inputs, settings, seed, progress)})
    return [[found["context"], positive[0][1].copy()]]


def optimise(
    model: Model,
    latent: Tensor,
    start: Encoded,
    negative: Encoded,
    settings: O2MAGConfig,
    seed: int,
    progress: Progress,
) -> Tensor:
    """The optimised context, with no cache."""
    clean = model_latent(model, latent).to(model.load_device)
    start, negative = (Encoded.stack([prompt], 1, clean.device) for prompt in (start, negative))
    with passes.loaded(model, clean.shape, backward=True) as unet:
        objective = Objective(unet, clean, start, negative, settings.guidance)

        def gradient(context: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
            progress.step(clean)
            return objective(context, sigma, noise)[1]

        levels = training_sigmas(model)
        return ago.optimise(
            gradient, start.context, clean.shape, levels, steps=settings.ago_steps, rate=settings.ago_rate, seed=seed
        )
