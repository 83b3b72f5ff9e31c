"""Dual-attention enhancement (DAE) as a model patch."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from ...comfy import patching, prompt
from ...comfy.model import Layer, Model, Unet, attention_layers, progress_at
from ...comfy.passes import Options
from ...diffusion.splits import Masks, on_device
from ...errors import InputError
from .config import O2MAGConfig
from .equations.attention import boost

TEMPERATURE = "flawsmith_temperature"
"""The option through which DAE's self-attention half reaches TriAG, whichever patch came first."""


def patch(model: Model, masks: Sequence[Tensor], positions: tuple[int, ...], config: O2MAGConfig) -> Model:
    """Boost the tokens at these `positions` of the prompt. Give one mask for each latent of a batch, or one for all."""
    wrapper = _Boost(attention_layers(model), masks, positions, config)
    patched = patching.wrapped(model, "flawsmith_dae", wrapper)
    patched.model_options["transformer_options"][TEMPERATURE] = config.temperature
    return patched


class _Boost:
    """Wraps each model evaluation, and replaces cross-attention in those that lie in the boost's range."""

    def __init__(
        self, layers: list[Layer], masks: Sequence[Tensor], positions: tuple[int, ...], config: O2MAGConfig
    ) -> None:
        self._layers = layers
        self._positions = positions
        self._config = config
        # The latent's size and the prompt's length are not known before sampling.
        self._targets = cache(partial(Masks, masks))
        self._defect_tokens = cache(self._flag_defect_tokens)

    def __call__(
        self,
        executor: Callable[..., list[Tensor]],
        unet: Unet,
        conds: patching.Conds,
        x: Tensor,
        sigma: Tensor,
        model_options: Options,
    ) -> list[Tensor]:
        targets = self._targets(x.shape[2:])
        positive = patching.first_prompt(conds, model_options["transformer_options"], positive=True)
        if positive is not None:
            length = positive.context.shape[1]
            if max(self._positions) >= length:
                raise InputError("DAE was given a longer prompt than the sampler. Give both the same text.")
            if self._config.boost_start <= progress_at(unet, sigma) < self._config.boost_end:
                patches = dict.fromkeys(self._layers, partial(self._attention, targets, length))
                model_options = patching.with_patches(model_options, "attn2", patches, x)
        return executor(unet, conds, x, sigma, model_options)

    def _attention(self, targets: Masks, length: int, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        masks = patching.mask_numbers(q, len(targets), options)
        is_inside = targets.split(masks, patching.grid(options), q.device).is_inside
        is_positive = on_device(tuple(map(int, patching.positive_rows(q, options))), q.device).bool()
        defect_tokens = self._defect_tokens(length, k.shape[1], q.device)
        return boost(q, k, v, options["n_heads"], is_inside & is_positive[:, None], defect_tokens, self._config.boost)

    def _flag_defect_tokens(self, length: int, keys: int, device: torch.device) -> Tensor:
        return prompt.flags(self._positions, length, keys).to(device)
