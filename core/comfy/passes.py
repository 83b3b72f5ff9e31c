"""UNet passes that Flawsmith runs itself, outside a sampler's batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
    """Fused, and the one back end whose backward pass works on every device."""
    return attention_pytorch(*args, **kwargs)


DIFFERENTIABLE: Options = {BACK_END: pytorch_attention}


def back_end(options: Options, device: torch.device) -> Options:
    """The user's choice of attention back end. The host's default on a CPU is not fused, so that one is replaced."""
    if BACK_END in options:
        return {BACK_END: options[BACK_END]}
    return {BACK_END: pytorch_attention} if device.type == "cpu" else {}


def _backward_room(model: Model, shape: torch.Size) -> float:
    return 4 * model.memory_required([1, *shape[1:]])


def make_room(model: Model, shape: torch.Size, *, backward: bool, others: Sequence[Model]) -> None:
    """Load the models, with room for one row and, if asked, its backward pass and that pass's copy of the weights."""
    room = _backward_room(model, shape) + model.model_size() if backward else model.memory_required([1, *shape[1:]])
    comfy.model_management.load_models_gpu([model, *others], memory_required=room)


def backward_rows(model: Model, shape: torch.Size) -> int:
    """How many rows one backward pass has room for, now that the model is loaded."""
    free = comfy.model_management.get_free_memory(model.load_device) - model.model_size()
    return max(1, int(free / _backward_room(model, shape)))


@contextmanager
def loaded(
    model: Model, shape: torch.Size, *, backward: bool = False, others: Sequence[Model] = ()
) -> Iterator[BaseModel]:
    """The model on its device, LoRAs applied."""
    require_supported(model)
    if shape[1] != model.model.latent_format.latent_channels:
        raise InputError(f"This latent has {shape[1]} channels, which the model cannot read. Use the model's own VAE.")
    make_room(model, shape, backward=backward, others=others)
    try:
        model.pre_run()
        yield model.model
    finally:
        model.cleanup()


def denoise(
    model: BaseModel, x: Tensor, sigma: Tensor, prompts: Encoded, options: Options, concat: Tensor | None = None
) -> Tensor:
    """The predicted clean latent, one row for each of the prompts. One `x` may serve them all."""
    rows, _, width = prompts.context.shape
    if width != model.model_config.unet_config["context_dim"]:
        raise InputError(
            "The prompt was encoded for another kind of model. Use the CLIP of the model's own checkpoint."
        )
    sigmas = sigma.to(x.device).flatten()[: len(x)].expand(rows)
    x = x.expand(rows, -1, -1, -1)
    inputs = {"c_concat": concat, "c_crossattn": prompts.context, "y": prompts.vector(model, x)}
    return model.apply_model(x, sigmas, transformer_options=dict(options), **inputs)


class _AllReadError(Exception):
    """Ends a pass early."""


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
    """Show each reader its layer's "attn1" or "attn2" queries, keys and values. The pass stops at the last reader."""
    last = list(readers)[-1]

    def show(layer: Layer, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        readers[layer](q, k, v, options)
        if layer == last:
            raise _AllReadError
        return attend(q, k, v, options["n_heads"])

    patches = {"patches_replace": {kind: {layer: partial(show, layer) for layer in readers}}}
    with suppress(_AllReadError):
        denoise(model, x, sigma, prompts, options | patches, concat)
