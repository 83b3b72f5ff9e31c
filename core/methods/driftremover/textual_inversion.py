"""Learning a token through the host's text encoder and UNet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from comfy.clip_model import CLIPLayer
from comfy.model_base import BaseModel
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ...comfy import passes, prompt
from ...comfy.cache import remembered
from ...comfy.fingerprint import fingerprint, of_clip, of_model
from ...comfy.gradient import value_and_gradient
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Clip, Model, training_sigmas
from ...comfy.progress import Progress
from ..settings import TextualInversionConfig
from .equations import textual_inversion as tokens


def guard_residuals(encoder: nn.Module) -> list[RemovableHandle]:
    """CLIP's layers add to their norms' inputs in place, which breaks the backward pass. Hand the norms copies."""
    layers = [module for module in encoder.modules() if isinstance(module, CLIPLayer)]
    norms = [norm for layer in layers for norm in (layer.layer_norm1, layer.layer_norm2)]
    return [norm.register_forward_pre_hook(lambda _, inputs: inputs[0].clone()) for norm in norms]


@dataclass(frozen=True)
class Objective:
    """The model's own denoising loss on some pictures, as a function of a token's vectors."""

    unet: BaseModel
    clip: Clip
    canvas: MaskedLatents
    device: torch.device
    rows: int  # as many as a backward pass has room for

    def loss(self, batch: tokens.Batch, vectors: Tensor) -> Tensor:
        prompts = prompt.encode_ending_in(self.clip, [tokens.CAPTIONS[n] for n in batch.captions.tolist()], vectors)
        canvas, sigmas = self.canvas[batch.pictures], batch.sigmas.to(self.device)
        clean = self.unet.process_latent_in(canvas.latents).to(self.device)
        noisy = clean + sigmas.view(-1, 1, 1, 1) * batch.noise.to(clean)
        concat = canvas.concat(self.unet, self.device)
        denoised = passes.denoise(self.unet, noisy, sigmas, prompts, passes.DIFFERENTIABLE, concat)
        # How far a unit of the network's output moves `denoised`: this makes it an error in noise, or in v.
        unit = self.unet.model_sampling.calculate_denoised(sigmas, torch.ones_like(clean), torch.zeros_like(clean))
        return ((denoised - clean) / unit).square().mean()

    def __call__(self, vectors: Tensor, batch: tokens.Batch) -> tuple[Tensor, Tensor]:
        """The loss and its gradient, summed over as many passes as it takes."""
        loss, gradient = torch.zeros(()), torch.zeros_like(vectors)
        for part in batch.split(self.rows):
            share = len(part.sigmas) / len(batch.sigmas)
            value, slope = value_and_gradient(partial(self.loss, part), vectors)
            loss, gradient = loss + share * value.cpu(), gradient + share * slope
        return loss, gradient


@contextmanager
def objective(model: Model, clip: Clip, canvas: MaskedLatents) -> Iterator[Objective]:
    prompt.encode(clip, "")  # sets the encoder up as this CLIP object uses it: its last layer, its device
    shape = canvas.latents.shape
    with passes.loaded(model, shape, backward=True, others=[clip.patcher]) as unet, ExitStack() as hooks:
        for hook in guard_residuals(clip.cond_stage_model):
            hooks.enter_context(hook)
        yield Objective(unet, clip, canvas, model.load_device, passes.backward_rows(model, shape))


class Token(NamedTuple):
    vectors: Tensor
    losses: Tensor  # at each step


def learn(
    model: Model,
    clip: Clip,
    canvas: MaskedLatents,
    word: str,
    *,
    settings: TextualInversionConfig,
    seed: int,
    progress: Progress,
) -> Token:
    """With no steps, the vectors are the word's own."""
    start = prompt.word_vectors(clip, word)
    if not settings.steps:
        return Token(start, torch.zeros(0))

    def optimise() -> dict[str, Tensor]:
        with objective(model, clip, canvas) as evaluate:

            def step(vectors: Tensor, batch: tokens.Batch) -> tuple[Tensor, Tensor]:
                progress.step()
                return evaluate(vectors, batch)

            draws = tokens.batches(canvas.latents.shape, training_sigmas(model), settings.batch, seed)
            vectors, losses = tokens.optimise(step, start, draws, settings)
        return Token(vectors, torch.tensor(losses))._asdict()

    name = fingerprint(of_model(model), of_clip(clip), canvas, start, settings, seed)
    return Token(**remembered(f"token-{name}", optimise))
