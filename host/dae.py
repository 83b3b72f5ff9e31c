"""Dual-Attention Enhancement as a model patch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..errors import InputError
from ..methods.attention import attend, boost
from ..methods.cells import Region, latent_region
from ..methods.settings import Settings
from . import patching, prompt
from .model import Layer, Model, attention_layers, progress_at
from .passes import Options

TEMPERATURE = "flawsmith_temperature"
"""The option through which DAE's self-attention half reaches the graft, whichever node came first."""


def patch(model: Model, mask: Tensor, positions: tuple[int, ...], settings: Settings) -> Model:
    if settings.boost_start > settings.boost_end:
        raise InputError("The boost's start lies after its end. Swap them.")
    wrapper = _Boost(attention_layers(model), cache(partial(latent_region, mask)), positions, settings)
    clone = patching.wrapped(model, "flawsmith_dae", wrapper)
    clone.model_options["transformer_options"][TEMPERATURE] = settings.temperature
    return clone


@dataclass(frozen=True, eq=False)
class _Boost:
    layers: list[Layer]
    target_on: Callable[[torch.Size], Region]  # the latent's size is not known before sampling
    positions: tuple[int, ...]
    settings: Settings

    def __call__(
        self,
        executor: Callable[..., list[Tensor]],
        model: BaseModel,
        conds: patching.Conds,
        x: Tensor,
        sigma: Tensor,
        model_options: Options,
    ) -> list[Tensor]:
        target = self.target_on(x.shape[2:])
        context = patching.first_context(conds, model_options["transformer_options"], positive=True)
        if context is not None:
            if max(self.positions) >= context.shape[1]:
                raise InputError("DAE was given a longer prompt than the sampler. Give both the same text.")
            if self.settings.boost_start <= progress_at(model, sigma) < self.settings.boost_end:
                patches = dict.fromkeys(self.layers, partial(self._attention, target, context.shape[1]))
                model_options = patching.with_patches(model_options, "attn2", patches, x)
        return executor(model, conds, x, sigma, model_options)

    def _attention(self, target: Region, length: int, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        heads, cells = options["n_heads"], target.split(patching.grid(options), q).inside
        copies = prompt.flags(self.positions, length, k.shape[1])
        out = attend(q, k, v, heads)
        for row in compress(range(len(q)), patching.positive_rows(q, options)):
            own = q[None, row, cells], k[None, row], v[None, row]
            out[row, cells] = boost(*own, heads, copies, self.settings.boost)[0]
        return out
