"""Encodes and decodes with a ComfyUI VAE, one picture at a time, so that no result depends on the memory free."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..errors import InputError
from . import memory
from .model import Vae


def encode(vae: Vae, pixels: Tensor) -> Tensor:
    """Encode (B, H, W, 3) pictures to fp32 latents on the CPU."""
    return torch.cat([_whole(vae, lambda vae, one: vae.encode(one), picture) for picture in pixels.split(1)])


def decode(vae: Vae, latent: Tensor) -> Tensor:
    """Decode one latent to (H, W, 3) fp32 pixels on the CPU."""
    return _whole(vae, lambda vae, one: vae.decode(one), latent)[0]


def _refuse_tiles(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise memory.NoMemoryError


def _whole(vae: Vae, convert: Callable[[Vae, Tensor], Tensor], tensor: Tensor) -> Tensor:
    """ComfyUI turns to tiles when memory runs out, and they change the result. Let it only once the device is empty."""
    untiled = copy.copy(vae)
    untiled.encode_tiled_ = untiled.decode_tiled_ = _refuse_tiles
    reserve = memory.Reserve()
    result = memory.shrinking(lambda: convert(vae if reserve.taken else untiled, tensor), reserve.take).float().cpu()
    if not result.isfinite().all():
        raise InputError("The VAE gave NaN or infinite values. Check its file, or start ComfyUI with --fp32-vae.")
    return result
