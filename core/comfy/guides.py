"""Guides, which move a sampler's latent before each step. A model patch cannot do that, so samplers take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from ..diffusion.schedule import Steer
from .model import Unet, progress_at
from .sampling import SamplerRun


@dataclass(frozen=True)
class SamplerState:
    """What a sampler tells its guides: the model, the cells being redrawn, and an inpainting model's extra input."""

    unet: Unet
    cells: Tensor
    concat: Tensor | None


class Guide(Protocol):
    @property
    def differentiates_unet(self) -> bool:
        """Whether it needs memory for a backward pass through the UNet."""

    def acts_at(self, progress: float) -> bool:
        """Whether it moves the latent this far down the noise schedule."""

    def move(self, state: SamplerState, x: Tensor, sigma: Tensor, sigma_next: Tensor) -> Tensor:
        """Return one latent, moved."""


def steering(run: SamplerRun, guides: Sequence[Guide], state: SamplerState, x: Tensor) -> Steer:
    """Chain the guides into the one function that a sampling loop calls. Each latent of a batch is guided alone."""
    backward = run.backward_passes(x) if any(guide.differentiates_unet for guide in guides) else None

    def move(guide: Guide, latent: Tensor, sigma: Tensor, sigma_next: Tensor) -> Tensor:
        work = partial(guide.move, state, latent, sigma, sigma_next)
        return backward.run(work) if backward and guide.differentiates_unet else work()

    def steer(x: Tensor, sigma: Tensor, sigma_next: Tensor) -> Tensor:
        for guide in guides:
            if guide.acts_at(progress_at(state.unet, sigma[None])):
                x = torch.cat([move(guide, latent, sigma, sigma_next) for latent in x.split(1)])
        return x

    return steer
