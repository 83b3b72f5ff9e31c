"""UNet passes that Flawsmith runs itself, outside a sampler's batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import comfy.model_management
import torch
from comfy.ldm.modules.attention import attention_pytorch
from comfy.model_base import BaseModel
from torch import Tensor

from .model import Model, require_text_to_image

Options = dict[str, Any]
BACK_END = "optimized_attention_override"


def pytorch_attention(_back_end: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Fused, and the one back end whose backward pass works on every device."""
    return attention_pytorch(*args, **kwargs)


def back_end(options: Options, device: torch.device) -> Options:
    """The user's choice of attention back end. The host's default on a CPU is not fused, so that one is replaced."""
    if BACK_END in options:
        return {BACK_END: options[BACK_END]}
    return {BACK_END: pytorch_attention} if device.type == "cpu" else {}


@contextmanager
def loaded(model: Model, shape: torch.Size, *, backward: bool = False) -> Iterator[BaseModel]:
    """The model on its device, LoRAs applied, with room for one row and, if asked, its backward pass."""
    require_text_to_image(model)
    room = model.memory_required([1, *shape[1:]])
    if backward:
        room = 4 * room + model.model_size()
    comfy.model_management.load_models_gpu([model], memory_required=room)
    try:
        model.pre_run()
        yield model.model
    finally:
        model.cleanup()


def denoise(model: BaseModel, x: Tensor, sigma: Tensor, context: Tensor, options: Options) -> Tensor:
    """The predicted clean latent, one row for each row of `context`."""
    rows = len(context)
    sigmas = sigma.to(x.device).flatten()[:1].repeat(rows)
    return model.apply_model(x.expand(rows, -1, -1, -1), sigmas, c_crossattn=context, transformer_options=dict(options))
