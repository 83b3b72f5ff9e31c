"""Loads and evaluates the UNet directly, for the passes that Flawsmith runs outside a sampler's batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import comfy.model_management
import torch
from comfy.ldm.modules.attention import attention_pytorch
from comfy.model_base import BaseModel
from torch import Tensor

from ..diffusion.attention import attend
from ..errors import InputError
from .model import Layer, Model, require_supported
from .prompt import Encoded

Options = dict[str, Any]
BACK_END = "optimized_attention_override"


def pytorch_attention(_back_end: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Run PyTorch's fused attention in place of ComfyUI's choice. Only its backward pass works on every device."""
    return attention_pytorch(*args, **kwargs)


DIFFERENTIABLE: Options = {BACK_END: pytorch_attention}
"""These transformer options let a gradient pass through attention."""


def back_end(options: Options, device: torch.device) -> Options:
    """Return the transformer options that select the attention back end.

    A user's choice in `options` is kept. ComfyUI's default on a CPU is not fused, so PyTorch's replaces it there.
    """
    if BACK_END in options:
        return {BACK_END: options[BACK_END]}
    return {BACK_END: pytorch_attention} if device.type == "cpu" else {}


@contextmanager
def loaded(model: Model, shape: torch.Size) -> Iterator[BaseModel]:
    """Yield the model on its device with its LoRAs applied, and with room to evaluate latents of `shape`."""
    require_supported(model)
    if shape[1] != model.model.latent_format.latent_channels:
        raise InputError(f"This latent has {shape[1]} channels, which the model cannot read. Use the model's own VAE.")
    comfy.model_management.load_models_gpu([model], memory_required=model.memory_required([1, *shape[1:]]))
    try:
        model.pre_run()
        yield model.model
    finally:
        model.cleanup()


def require_own_prompts(model: BaseModel, prompts: Iterable[Sequence[Options] | None]) -> None:
    """Refuse a sampler's prompts unless all were encoded for this kind of model."""
    for prompt in prompts:
        for entry in prompt or ():
            _require_width(model, entry["cross_attn"])


def _require_width(model: BaseModel, context: Tensor) -> None:
    if context.shape[2] != model.model_config.unet_config["context_dim"]:
        raise InputError(
            "The prompt was encoded for another kind of model. Use the CLIP of the model's own checkpoint, and a "
            "saved prompt only with the checkpoint that it was optimised on."
        )


def denoise(
    model: BaseModel, x: Tensor, sigma: Tensor, prompts: Encoded, options: Options, concat: Tensor | None = None
) -> Tensor:
    """Return the predicted clean latent, with one row for each prompt. An `x` of one row is shared by all of them."""
    _require_width(model, prompts.context)
    rows = len(prompts.context)
    sigmas = sigma.to(x.device).flatten()[: len(x)].expand(rows)
    x = x.expand(rows, -1, -1, -1)
    inputs = {"c_concat": concat, "c_crossattn": prompts.context, "y": prompts.vector(model, x)}
    return model.apply_model(x, sigmas, transformer_options=dict(options), **inputs)


class _AllReadError(Exception):
    """Raised inside the UNet to end a pass once its last reader has run."""


def read(
    model: BaseModel,
    x: Tensor,
    sigma: Tensor,
    prompts: Encoded,
    options: Options,
    concat: Tensor | None = None,
    *,
    kind: str,
    readers: Mapping[Layer, Callable[[Tensor, Tensor, Tensor, Options], None]],
) -> None:
    """Run the UNet only to call each reader with its layer's queries, keys and values.

    `kind` is "attn1" for self-attention or "attn2" for cross-attention. The readers must be in forward order, because
    the pass stops at the last one.
    """
    last = list(readers)[-1]

    def show(layer: Layer, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        readers[layer](q, k, v, options)
        if layer == last:
            raise _AllReadError
        return attend(q, k, v, options["n_heads"])

    patches = {"patches_replace": {kind: {layer: partial(show, layer) for layer in readers}}}
    with suppress(_AllReadError):
        denoise(model, x, sigma, prompts, options | patches, concat)
