"""DriftRemover's learned tokens: a few word vectors fitted to photos, with all else frozen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ...settings import TextualInversionConfig

CAPTIONS = ("a photo of a", "a photo of", "")
"""What comes before the token while it is learned."""


@dataclass(frozen=True)
class Batch:
    """For each row: which picture and caption it takes, and its sigma and noise."""

    pictures: Tensor
    captions: Tensor
    sigmas: Tensor
    noise: Tensor

    def split(self, rows: int) -> list["Batch"]:
        columns = (column.split(rows) for column in (self.pictures, self.captions, self.sigmas, self.noise))
        return [Batch(*part) for part in zip(*columns, strict=True)]


def batches(shape: torch.Size, levels: Tensor, size: int, seed: int) -> Iterator[Batch]:
    """Endless draws from latents of `shape`. Timesteps are uniform, and spread evenly within a batch."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        places = (torch.arange(size) + torch.rand(size, generator=generator)) / size
        yield Batch(
            torch.randint(shape[0], (size,), generator=generator),
            torch.randint(len(CAPTIONS), (size,), generator=generator),
            levels[(places * len(levels)).long().clamp(max=len(levels) - 1)],
            torch.randn(size, *shape[1:], generator=generator),
        )


def optimise(
    objective: Callable[[Tensor, Batch], tuple[Tensor, Tensor]],
    start: Tensor,
    draws: Iterator[Batch],
    settings: TextualInversionConfig,
) -> tuple[Tensor, list[float]]:
    """Eq. 4 by AdamW, from a word's vectors. `objective` gives a loss and its gradient; each step's loss is kept."""
    vectors = torch.nn.functional.adaptive_avg_pool1d(start.float().mT, settings.vectors).mT.contiguous()
    adam = torch.optim.AdamW([vectors], lr=settings.rate * settings.batch)
    losses = []
    for _ in range(settings.steps):
        loss, vectors.grad = objective(vectors, next(draws))
        adam.step()
        losses.append(float(loss))
    return vectors.detach(), losses
