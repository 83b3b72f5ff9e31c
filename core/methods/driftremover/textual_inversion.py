"""Textual inversion through ComfyUI's text encoder and UNet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...comfy import passes, prompt
from ...comfy.backward import BackwardPasses
from ...comfy.clip_gradient import guard_residuals
from ...comfy.fingerprint import fingerprint, of_clip, of_model
from ...comfy.gradient import value_and_gradient
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Clip, Model, Unet, training_sigmas
from ...data.cache import remembered
from ...progress import Progress
from .config import ALGORITHM, TextualInversionConfig
from .equations.textual_inversion import CAPTIONS, Batch, batches, optimise


class Token(NamedTuple):
    """A learned token's vectors, and the loss at each step of learning it."""

    vectors: Tensor
    losses: Tensor


@dataclass(frozen=True)
class Objective:
    """The model's own denoising loss on some pictures, as a function of a token's vectors."""

    unet: Unet
    clip: Clip
    pictures: MaskedLatents
    device: torch.device
    backward: BackwardPasses

    def loss(self, batch: Batch, vectors: Tensor) -> Tensor:
        captions = [CAPTIONS[number] for number in batch.captions.tolist()]
        prompts = prompt.encode_ending_in(self.clip, captions, vectors)
        pictures = self.pictures[batch.pictures]
        sigmas = batch.sigmas.to(self.device)
        clean = self.unet.process_latent_in(pictures.latents).to(self.device)
        x = clean + sigmas.view(-1, 1, 1, 1) * batch.noise.to(clean)
        concat = pictures.concat(self.unet, self.device)
        denoised = passes.denoise(self.unet, x, sigmas, prompts, passes.DIFFERENTIABLE, concat)
        # Dividing by how far a unit of the network's output moves `denoised` makes this an error in noise, or in v.
        unit = self.unet.model_sampling.calculate_denoised(sigmas, torch.ones_like(clean), torch.zeros_like(clean))
        return ((denoised - clean) / unit).square().mean()

    def __call__(self, vectors: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the loss and its gradient, accumulated over as many passes as the batch takes."""
        return self.backward.run(partial(self._accumulate, vectors, batch))

    def _accumulate(self, vectors: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        loss = torch.zeros(())
        gradient = torch.zeros_like(vectors)
        for part in batch.split(self.backward.rows):
            share = len(part.sigmas) / len(batch.sigmas)
            part_loss, part_gradient = value_and_gradient(partial(self.loss, part), vectors)
            loss = loss + share * part_loss.cpu()
            gradient = gradient + share * part_gradient
        return loss, gradient


@contextmanager
def objective(model: Model, clip: Clip, pictures: MaskedLatents, batch: int = 1) -> Iterator[Objective]:
    """Load both networks, and keep them ready for backward passes on up to `batch` pictures."""
    prompt.encode(clip, "")  # sets the encoder up as this CLIP object uses it: its last layer, and its device
    shape = pictures.latents.shape
    with passes.loaded(model, shape) as unet, ExitStack() as hooks:
        backward = BackwardPasses(model, shape, rows=batch, encoder=clip.patcher)
        for hook in guard_residuals(clip.cond_stage_model):
            hooks.enter_context(hook)
        yield Objective(unet, clip, pictures, model.load_device, backward)


def learn(
    model: Model,
    clip: Clip,
    pictures: MaskedLatents,
    word: str,
    *,
    config: TextualInversionConfig,
    seed: int,
    progress: Progress,
) -> Token:
    """Learn a token that starts from a word. The result is cached on disk by all that it depends on."""
    start = prompt.word_vectors(clip, word)
    if not config.steps:
        return Token(start, torch.zeros(0))

    def compute() -> dict[str, Tensor]:
        with objective(model, clip, pictures, config.batch) as evaluate:

            def step(vectors: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
                progress.step()  # with no preview, which would hide the node's loss plot
                return evaluate(vectors, batch)

            draws = batches(pictures.latents.shape, training_sigmas(model), config.batch, seed)
            vectors, losses = optimise(step, start, draws, config)
        return {"vectors": vectors, "losses": torch.tensor(losses)}

    digest = fingerprint(of_model(model), of_clip(clip), pictures, start, config.record(), seed)
    return Token(**remembered(f"token-v{ALGORITHM}-{digest}", compute))
