"""Guides, which move a sampler's latents before each step. A model patch cannot do that, so samplers take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..diffusion.schedule import Steer
from .backward import BackwardPasses
from .model import Unet, progress_at
from .sampling import SamplerRun


@dataclass(frozen=True, eq=False)
class SamplerState:
    """What a sampler tells its guides: the model, the cells being redrawn, and an inpainting model's extra input.

    `cells` is (B, H, W). It and `concat` have a row for each latent of the batch.
    """

    unet: Unet
    cells: Tensor
    concat: Tensor | None

    def __getitem__(self, rows: slice) -> "SamplerState":
        return SamplerState(self.unet, self.cells[rows], None if self.concat is None else self.concat[rows])

    def expanded(self, count: int) -> "SamplerState":
        """The state of a batch of `count` latents. If it has one row, they all share that."""
        concat = None if self.concat is None else self.concat.expand(count, -1, -1, -1)
        return SamplerState(self.unet, self.cells.expand(count, -1, -1), concat)


class Guide(Protocol):
    @property
    def differentiates_unet(self) -> bool:
        """Whether it needs memory for a backward pass through the UNet."""

    def acts_at(self, progress: float) -> bool:
        """Whether it moves the latents this far down the noise schedule."""

    def start(self, state: SamplerState) -> Steer:
        """Work out what all steps share, and return the function that moves these latents, each as if it were alone."""


def steering(run: SamplerRun, guides: Sequence[Guide], state: SamplerState, x: Tensor) -> Steer:
    """Chain the guides into the one function that a sampling loop calls. The state may have one row for all latents."""
    if not guides:
        return lambda x, _sigma, _sigma_next: x
    state = state.expanded(len(x))
    backward = run.backward_passes(x) if any(guide.differentiates_unet for guide in guides) else None
    moves = [
        _in_parts(guide, state, backward) if backward and guide.differentiates_unet else guide.start(state)
        for guide in guides
    ]

    def steer(x: Tensor, sigma: Tensor, sigma_next: Tensor) -> Tensor:
        progress = progress_at(state.unet, sigma[None])
        for guide, move in zip(guides, moves, strict=True):
            if guide.acts_at(progress):
                x = move(x, sigma, sigma_next)
        return x

    return steer


def _in_parts(guide: Guide, state: SamplerState, backward: BackwardPasses) -> Steer:
    """Move as many latents at once as a backward pass has room for, which is fewer each time that memory runs out."""

    def move(x: Tensor, sigma: Tensor, sigma_next: Tensor) -> Tensor:
        def move_all() -> Tensor:
            parts = [slice(first, first + backward.rows) for first in range(0, len(x), backward.rows)]
            return torch.cat([guide.start(state[rows])(x[rows], sigma, sigma_next) for rows in parts])

        return backward.run(move_all)

    return move
