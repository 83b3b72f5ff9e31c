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


def _forward_memory(model: Model, shape: torch.Size) -> float:
    """Return ComfyUI's estimate of the bytes that one row of latents of this shape needs."""
    return model.memory_required([1, *shape[1:]])


def _backward_memory(model: Model, shape: torch.Size) -> float:
    return 4 * _forward_memory(model, shape)


def make_room(model: Model, shape: torch.Size, *, backward: bool, others: Sequence[Model]) -> None:
    """Load the model and `others` onto their device, leaving enough memory free to evaluate one row.

    With `backward`, also leave enough for that row's backward pass and for that pass's copy of the weights.
    """
    needed = _backward_memory(model, shape) + model.model_size() if backward else _forward_memory(model, shape)
    comfy.model_management.load_models_gpu([model, *others], memory_required=needed)


def backward_rows(model: Model, shape: torch.Size) -> int:
    """Return how many rows fit in memory in one backward pass. The model must already be loaded."""
    free = comfy.model_management.get_free_memory(model.load_device) - model.model_size()
    return max(1, int(free / _backward_memory(model, shape)))


@contextmanager
def loaded(
    model: Model, shape: torch.Size, *, backward: bool = False, others: Sequence[Model] = ()
) -> Iterator[BaseModel]:
    """Yield the model on its device with its LoRAs applied, ready for latents of `shape`. See also `make_room`."""
    require_supported(model)
    if shape[1] != model.model.latent_format.latent_channels:
        raise InputError(f"This latent has {shape[1]} channels, which the model cannot read. Use the model's own VAE.")
    make_room(model, shape, backward=backward, others=others)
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
