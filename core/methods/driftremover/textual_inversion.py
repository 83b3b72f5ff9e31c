"""Textual inversion through ComfyUI's text encoder and UNet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...comfy import passes, prompt
from ...comfy.backward import BackwardPasses
from ...comfy.captions import Captions
from ...comfy.clip_gradient import guard_residuals
from ...comfy.fingerprint import fingerprint, of_clip, of_model
from ...comfy.gradient import value_and_gradient
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Clip, Model, training_sigmas
from ...data.cache import remembered
from ...progress import Progress
from .config import ALGORITHM, TextualInversionConfig
from .equations.textual_inversion import CAPTIONS, Batch, batches, optimise
from .views import Views


class Token(NamedTuple):
    """A learned token's vectors, and the loss at each step of learning it."""

    vectors: Tensor
    losses: Tensor


class Objective:
    """The model's own denoising loss on some pictures, as a function of a token's vectors.

    All that the steps share is put on the device once, so that no step has to wait for a copy.
    """

    def __init__(self, model: Model, clip: Clip, pictures: MaskedLatents, backward: BackwardPasses) -> None:
        self.backward = backward
        self.device = model.load_device
        self._unet = model.model
        self._captions = cache(partial(Captions, clip, CAPTIONS))  # for each length of token
        self._clean = self._unet.process_latent_in(pictures.latents).to(self.device)
        self._concat = pictures.concat(self._unet, self.device)

    def loss(self, batch: Batch, vectors: Tensor) -> Tensor:
        batch = batch.to(self.device)
        prompts = self._captions(len(vectors)).encode(batch.captions, vectors)
        clean = self._clean[batch.pictures]
        concat = None if self._concat is None else self._concat[batch.pictures]
        x = clean + batch.sigmas.view(-1, 1, 1, 1) * batch.noise
        denoised = passes.denoise(self._unet, x, batch.sigmas, prompts, passes.DIFFERENTIABLE, concat)
        # Dividing by how far a unit of the network's output moves `denoised` makes this an error in noise, or in v.
        sampling = self._unet.model_sampling
        unit = sampling.calculate_denoised(batch.sigmas, torch.ones_like(clean), torch.zeros_like(clean))
        return ((denoised - clean) / unit).square().mean()

    def __call__(self, vectors: Tensor, batch: Batch, *, checked: bool = True) -> tuple[Tensor, Tensor]:
        """Return the loss and its gradient, accumulated over as many passes as the batch takes."""
        return self.backward.run(partial(self._accumulate, vectors, batch, checked))

    def _accumulate(self, vectors: Tensor, batch: Batch, checked: bool) -> tuple[Tensor, Tensor]:
        loss = torch.zeros((), device=self.device)
        gradient = torch.zeros_like(vectors)
        for part in batch.split(self.backward.rows):
            share = len(part.sigmas) / len(batch.sigmas)
            part_loss, part_gradient = value_and_gradient(partial(self.loss, part), vectors, checked=checked)
            loss = loss + share * part_loss
            gradient = gradient + share * part_gradient
        return loss, gradient


@contextmanager
def objective(model: Model, clip: Clip, pictures: MaskedLatents, batch: int = 1) -> Iterator[Objective]:
    """Load both networks, and keep them ready for backward passes on up to `batch` pictures."""
    prompt.encode(clip, "")  # sets the encoder up as this CLIP object uses it: its last layer, and its device
    shape = pictures.latents.shape
    with passes.loaded(model, shape), ExitStack() as hooks:
        backward = BackwardPasses(model, shape, rows=batch, encoder=clip.patcher)
        for hook in guard_residuals(clip.cond_stage_model):
            hooks.enter_context(hook)
        yield Objective(model, clip, pictures, backward)


def learn(
    model: Model,
    clip: Clip,
    views: Views,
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
        return fitted(model, clip, views.encoded, start, config=config, seed=seed, progress=progress)._asdict()

    digest = fingerprint(of_model(model), of_clip(clip), views.digest(), start, config.record(), seed)
    return Token(**remembered(f"token-v{ALGORITHM}-{digest}", compute))


def fitted(
    model: Model,
    clip: Clip,
    pictures: MaskedLatents,
    start: Tensor,
    *,
    config: TextualInversionConfig,
    seed: int,
    progress: Progress,
) -> Token:
    """Fit a token to the pictures, from a word's vectors and without the cache."""
    with objective(model, clip, pictures, config.batch) as evaluate:

        def step(vectors: Tensor, batch: Batch, *, checked: bool) -> tuple[Tensor, Tensor]:
            if checked:  # this step is being run again
                progress.total += 1
            progress.step()  # with no preview, which would hide the node's loss plot
            return evaluate(vectors, batch, checked=checked)

        draws = batches(pictures.latents.shape, training_sigmas(model), config.batch, seed)
        return Token(*optimise(step, start.to(evaluate.device), draws, config))
