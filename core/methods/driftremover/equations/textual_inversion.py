"""Textual inversion: a few word vectors are fitted to photos, while everything else stays frozen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import TextualInversionConfig

CAPTIONS = ("a photo of a", "a photo of", "")
"""What comes before the token while it is learned."""


@dataclass(frozen=True)
class Batch:
    """For each example of one optimiser step: the numbers of its picture and caption, its sigma and its noise."""

    pictures: Tensor
    captions: Tensor
    sigmas: Tensor
    noise: Tensor

    def split(self, size: int) -> list["Batch"]:
        columns = (column.split(size) for column in (self.pictures, self.captions, self.sigmas, self.noise))
        return [Batch(*part) for part in zip(*columns, strict=True)]


def batches(latents_shape: torch.Size, training_sigmas: Tensor, size: int, seed: int) -> Iterator[Batch]:
    """Draw batches without end. Timesteps are uniform, and stratified within a batch to lower the variance."""
    generator = torch.Generator().manual_seed(seed)
    picture_count, *latent_shape = latents_shape
    while True:
        fractions = (torch.arange(size) + torch.rand(size, generator=generator)) / size
        timesteps = (fractions * len(training_sigmas)).long().clamp(max=len(training_sigmas) - 1)
        yield Batch(
            pictures=torch.randint(picture_count, (size,), generator=generator),
            captions=torch.randint(len(CAPTIONS), (size,), generator=generator),
            sigmas=training_sigmas[timesteps],
            noise=torch.randn(size, *latent_shape, generator=generator),
        )


def optimise(
    objective: Callable[[Tensor, Batch], tuple[Tensor, Tensor]],
    word: Tensor,
    batches: Iterator[Batch],
    config: TextualInversionConfig,
) -> tuple[Tensor, list[float]]:
    """Eq. 4 by AdamW, starting from a word's vectors. It returns the token's vectors, and the loss at each step.

    `objective` returns a loss and its gradient.
    """
    # The word's vectors are averaged or repeated to as many as the token is to have.
    vectors = F.adaptive_avg_pool1d(word.float().mT, config.vectors).mT.contiguous()
    adam = torch.optim.AdamW([vectors], lr=config.rate * config.batch)
    losses = []
    for _ in range(config.steps):
        loss, vectors.grad = objective(vectors, next(batches))
        adam.step()
        losses.append(float(loss))
    return vectors.detach(), losses
