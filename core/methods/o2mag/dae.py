"""Dual-Attention Enhancement as a model patch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ...comfy import patching, prompt
from ...comfy.model import Layer, Model, attention_layers, progress_at
from ...comfy.passes import Options
from ...diffusion.attention import attend
from ...diffusion.cells import Region, latent_region
from ...errors import InputError
from ..settings import O2MAGConfig
from .equations.attention import boost

TEMPERATURE = "flawsmith_temperature"
"""The option through which DAE's self-attention half reaches the graft, whichever node came first."""


def patch(model: Model, masks: Sequence[Tensor], positions: tuple[int, ...], settings: O2MAGConfig) -> Model:
    """One mask for each latent of a batch, or one for all."""
    if settings.boost_start > settings.boost_end:
        raise InputError("The boost's start lies after its end. Swap them.")
    targets_on = cache(lambda grid: [latent_region(mask, grid) for mask in masks])
    flags = cache(lambda length, keys, device: prompt.flags(positions, length, keys).to(device))
    wrapper = _Boost(attention_layers(model), targets_on, flags, positions, settings)
    clone = patching.wrapped(model, "flawsmith_dae", wrapper)
    clone.model_options["transformer_options"][TEMPERATURE] = settings.temperature
    return clone


@dataclass(frozen=True, eq=False)
class _Boost:
    layers: list[Layer]
    targets_on: Callable[[torch.Size], list[Region]]  # the latent's size is not known before sampling
    flags: Callable[[int, int, torch.device], Tensor]
    positions: tuple[int, ...]
    settings: O2MAGConfig

    def __call__(
        self,
        executor: Callable[..., list[Tensor]],
        model: BaseModel,
        conds: patching.Conds,
        x: Tensor,
        sigma: Tensor,
        model_options: Options,
    ) -> list[Tensor]:
        targets = self.targets_on(x.shape[2:])
        if positive := patching.first_prompt(conds, model_options["transformer_options"], positive=True):
            if max(self.positions) >= (length := positive.context.shape[1]):
                raise InputError("DAE was given a longer prompt than the sampler. Give both the same text.")
            if self.settings.boost_start <= progress_at(model, sigma) < self.settings.boost_end:
                patches = dict.fromkeys(self.layers, partial(self._attention, targets, length))
                model_options = patching.with_patches(model_options, "attn2", patches, x)
        return executor(model, conds, x, sigma, model_options)

    def _attention(
        self, targets: list[Region], length: int, q: Tensor, k: Tensor, v: Tensor, options: Options
    ) -> Tensor:
        heads, copies = options["n_heads"], self.flags(length, k.shape[1], q.device)
        out, positive = attend(q, k, v, heads), patching.positive_rows(q, options)
        for number, rows in patching.rows_by_mask(len(targets), options):
            cells = targets[number].split(patching.grid(options), q).inside
            for row in compress(range(len(q))[rows], positive[rows]):
                own = q[None, row, cells], k[None, row], v[None, row]
                out[row, cells] = boost(*own, heads, copies, self.settings.boost)[0]
        return out
