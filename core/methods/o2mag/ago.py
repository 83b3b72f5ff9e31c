"""Anomaly-guided optimisation (AGO) on a ComfyUI model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ...comfy import passes
from ...comfy.backward import BackwardPasses
from ...comfy.fingerprint import fingerprint, of_model
from ...comfy.gradient import value_and_gradient
from ...comfy.model import Conditioning, Model, Unet, training_sigmas
from ...comfy.prompt import Encoded
from ...data.cache import remembered
from ...progress import Progress
from .config import ALGORITHM, O2MAGConfig
from .equations import ago
from .inversion import model_latent, require_text_to_image


@dataclass(frozen=True)
class Objective:
    """AGO's loss on one reference latent, as a function of the encoded positive prompt."""

    unet: Unet
    latent: Tensor
    positive: Encoded
    negative: Encoded
    guidance: float

    def at(self, sigma: Tensor, noise: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the loss at one draw. The negative prompt is evaluated now, and so is never differentiated."""
        sigma = sigma.to(self.latent)
        noise = noise.to(self.latent)
        x = self.latent + sigma * noise
        with torch.inference_mode():
            negative = passes.denoise(self.unet, x, sigma, self.negative, passes.DIFFERENTIABLE)

        def loss(context: Tensor) -> Tensor:
            prompt = replace(self.positive, context=context)
            positive = passes.denoise(self.unet, x, sigma, prompt, passes.DIFFERENTIABLE)
            return ago.loss(positive, negative, x, sigma, noise, self.guidance)

        return loss

    def __call__(self, context: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and its gradient."""
        return value_and_gradient(self.at(sigma, noise), context)


def optimise_prompt(
    model: Model,
    latent: Tensor,
    positive: Conditioning,
    negative: Conditioning,
    *,
    config: O2MAGConfig,
    seed: int,
    progress: Progress,
) -> Conditioning:
    """Fit the positive prompt to a reference's latent. The result is cached on disk by all that it depends on."""
    require_text_to_image(model)
    if not config.ago_steps:
        return positive
    encoded_positive = Encoded.of(positive)
    encoded_negative = Encoded.of(negative)

    def compute() -> dict[str, Tensor]:
        return {"context": optimise(model, latent, encoded_positive, encoded_negative, config, seed, progress)}

    prompts = [(one.context, one.vector(model.model, latent)) for one in (encoded_positive, encoded_negative)]
    digest = fingerprint(of_model(model), latent, prompts, config.ago_steps, config.ago_rate, config.guidance, seed)
    context = remembered(f"prompt-v{ALGORITHM}-{digest}", compute)["context"]
    extras = positive[0][1]
    return [[context, extras.copy()]]


def optimise(
    model: Model,
    latent: Tensor,
    positive: Encoded,
    negative: Encoded,
    config: O2MAGConfig,
    seed: int,
    progress: Progress,
) -> Tensor:
    """Run AGO, with no cache, and return the optimised encoding."""
    clean = model_latent(model, latent).to(model.load_device)
    positive = Encoded.stack([positive], 1, clean.device)
    negative = Encoded.stack([negative], 1, clean.device)
    with passes.loaded(model, clean.shape) as unet:
        backward = BackwardPasses(model, clean.shape)
        objective = Objective(unet, clean, positive, negative, config.guidance)

        def gradient(context: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
            progress.step(clean)
            _, gradient = backward.run(partial(objective, context, sigma, noise))
            return gradient

        sigmas = training_sigmas(model)
        return ago.optimise(
            gradient, positive.context, clean.shape, sigmas, steps=config.ago_steps, rate=config.ago_rate, seed=seed
        )
