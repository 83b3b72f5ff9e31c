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
from . import patching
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
            tokens = self._flags(context)
            if self.settings.boost_start <= progress_at(model, sigma) < self.settings.boost_end:
                patches = dict.fromkeys(self.layers, partial(self._attention, target, tokens))
                model_options = patching.with_patches(model_options, "attn2", patches, x)
        return executor(model, conds, x, sigma, model_options)

    def _flags(self, context: Tensor) -> Tensor:
        flags = torch.zeros(context.shape[1], dtype=torch.bool, device=context.device)
        if max(self.positions) >= len(flags):
            raise InputError("DAE was given a longer prompt than the sampler. Give both the same text.")
        flags[list(self.positions)] = True
        return flags

    def _attention(self, target: Region, tokens: Tensor, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        heads, cells = options["n_heads"], target.split(patching.grid(options), q).inside
        # The host repeats a short prompt to batch it with a long one, and every copy has to be boosted.
        copies = tokens[torch.arange(k.shape[1], device=tokens.device) % len(tokens)]
        out = attend(q, k, v, heads)
        for row in compress(range(len(q)), patching.positive_rows(q, options)):
            own = q[None, row, cells], k[None, row], v[None, row]
            out[row, cells] = boost(*own, heads, copies, self.settings.boost)[0]
        return out
