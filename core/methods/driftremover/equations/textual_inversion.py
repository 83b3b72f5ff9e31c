"""Textual inversion: a few word vectors are fitted to photos, while everything else stays frozen."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from itertools import islice
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import TextualInversionConfig

CAPTIONS = ("a photo of a", "a photo of", "")
"""What comes before the token while it is learned."""

STRETCH = 25
"""The optimiser steps that run between two waits for the device."""


@dataclass(frozen=True)
class Batch:
    """For each example of one optimiser step: the numbers of its picture and caption, its sigma and its noise."""

    pictures: Tensor
    captions: Tensor
    sigmas: Tensor
    noise: Tensor

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        return cls(*map(torch.cat, zip(*(batch._columns() for batch in batches), strict=True)))

    def split(self, size: int) -> list["Batch"]:
        return [Batch(*part) for part in zip(*(column.split(size) for column in self._columns()), strict=True)]

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(column.to(device) for column in self._columns()))

    def _columns(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]


class Objective(Protocol):
    def __call__(self, vectors: Tensor, batch: Batch, *, checked: bool) -> tuple[Tensor, Tensor]:
        """Return a loss and its gradient. Unless it is `checked`, the gradient may have overflowed."""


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
    objective: Objective, word: Tensor, batches: Iterator[Batch], config: TextualInversionConfig
) -> tuple[Tensor, Tensor]:
    """Eq. 4 by AdamW, on the device of the word's vectors. It returns the token's vectors, and each step's loss.

    Overflow is rare, so it is looked for once in each stretch of steps. A stretch that had one is run again, checked.
    """
    # The word's vectors are averaged or repeated to as many as the token is to have.
    vectors = F.adaptive_avg_pool1d(word.float().cpu().mT, config.vectors).mT.contiguous().to(word.device)
    adam = torch.optim.AdamW([vectors], lr=config.rate * config.batch)

    def steps(stretch: Sequence[Batch], *, checked: bool) -> Tensor:
        losses = []
        for batch in stretch:
            loss, vectors.grad = objective(vectors, batch, checked=checked)
            adam.step()
            losses.append(loss)
        return torch.stack(losses)

    losses = []
    draws = islice(batches, config.steps)
    while drawn := list(islice(draws, STRETCH)):
        stretch = Batch.joined(drawn).to(word.device).split(config.batch)
        vectors_before, adam_before = vectors.clone(), deepcopy(adam.state_dict())
        found = steps(stretch, checked=False)
        if not vectors.isfinite().all():
            vectors.copy_(vectors_before)
            adam.load_state_dict(adam_before)
            found = steps(stretch, checked=True)
        losses.append(found)
    return vectors.detach().cpu(), torch.cat(losses).cpu()
