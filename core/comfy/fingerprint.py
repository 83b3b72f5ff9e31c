"""Computes digests of models and tensors from their content.

One checkpoint with the same LoRAs has the same digest on any device and in any precision, whatever its file is called.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from .encoders import encoders
from .model import Checkpoint, Clip, Model, Vae, training_sigmas

_MAX_DEPTH = 12  # of nested objects that are looked into


@dataclass(frozen=True)
class _Weight:
    """A model's weight, of which only the signs count.

    They are all that every precision keeps: two roundings of one value may differ in any other bit. Training flips
    the signs of the many values that lie near zero, so a fine-tuned model still has a digest of its own.
    """

    values: Tensor


def fingerprint(*values: Any) -> str:
    """Return a digest of tensors, settings and collections of them. A tensor's values count to 8 significant bits."""
    return hashlib.sha256(b"".join(map(_hashed, _leaves(values, _MAX_DEPTH)))).hexdigest()[:24]


def of_model(model: Model) -> str:
    """Return a digest of the UNet's weights, LoRAs, prediction type and noise schedule."""
    sampling_classes = [base.__name__ for base in type(model.get_model_object("model_sampling")).__bases__]
    weights = _weights(model, "diffusion_model.")
    schedule = training_sigmas(model)[::100].log().round(decimals=2)
    return fingerprint(weights, sampling_classes, schedule)


def of_clip(clip: Clip) -> str:
    """Return a digest of the text encoders' weights, LoRAs and chosen output layer (clip skip)."""
    weights = (_weights(clip.patcher, f"clip_{encoder.key}.transformer.text_model.") for encoder in encoders(clip))
    return fingerprint(*weights, clip.layer_idx)


def of_vae(vae: Vae) -> str:
    """Return a digest of the VAE's weights."""
    return fingerprint(_weights(vae.patcher, ""))


def of_checkpoint(checkpoint: Checkpoint) -> str:
    """Return a digest of the model, CLIP and VAE. Other nodes' patches count by their kind and by what they hold."""
    model, clip, vae = checkpoint
    return fingerprint(of_model(model), of_clip(clip), _weights(vae.patcher, ""), model.model_options)


def _weights(patcher: Model, prefix: str) -> dict[str, Any]:
    """Return each weight as the file has it, followed by its patches. A loaded module's may have LoRAs merged in.

    The scales of quantised layers are left out, as their names and number depend on the release and the device.
    """
    weights = {}
    for key, weight in patcher.model.named_parameters():
        if key.startswith(prefix) and key.endswith(("weight", "bias")) and not key.endswith(".scale_weight"):
            if key in patcher.hook_backup:
                weight = patcher.hook_backup[key][0]
            elif key in patcher.backup:
                weight = patcher.backup[key].weight
            weights[key] = _patched(weight, patcher.patches.get(key, []))
    return weights


def _patched(weight: Tensor, patches: list[tuple[Any, ...]]) -> list[Any]:
    """A patch that merges two models holds a list: the other model's loaded weight, and then its patches."""
    parts: list[Any] = [_Weight(weight)]
    for strength, patch, *rest in patches:
        parts.append((strength, _patched(patch[0][0], patch[1:]) if isinstance(patch, list) else patch, *rest))
    return parts


def _leaves(value: Any, depth: int) -> Iterator[_Weight | Tensor | str]:
    """Flatten any value into tensors and strings, in an order that is the same on every run."""
    if isinstance(value, _Weight | Tensor):
        yield value
    elif value is None or isinstance(value, str | bytes | int | float):
        yield repr(value)
    elif not depth or isinstance(value, torch.nn.Module | ModelPatcher | ModuleType | type):
        yield type(value).__name__
    elif isinstance(value, Mapping):
        yield from _leaves(sorted(value.items(), key=lambda item: str(item[0])), depth - 1)
    elif isinstance(value, list | tuple | set | frozenset):
        yield f"{len(value)} items"
        items = value if isinstance(value, list | tuple) else sorted(value, key=str)
        item_depth = depth - 1 if isinstance(value, list) else depth  # only a mutable container can hold itself
        for item in items:
            yield from _leaves(item, item_depth)
    else:
        yield getattr(value, "__qualname__", type(value).__qualname__)
        enclosed = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        yield from _leaves([enclosed, getattr(value, "__dict__", None)], depth - 1)


def _hashed(leaf: _Weight | Tensor | str) -> bytes:
    if isinstance(leaf, str):
        return hashlib.sha256(leaf.encode()).digest()
    with torch.inference_mode():
        tensor = (leaf.values if isinstance(leaf, _Weight) else leaf).detach().cpu()
        if hasattr(tensor, "_qdata"):  # one of ComfyUI's quantised tensors
            tensor = tensor.dequantize()
        if isinstance(leaf, _Weight) and tensor.is_floating_point():
            bits = np.packbits(tensor.bfloat16().signbit().numpy())
        else:
            bits = tensor.half().bfloat16().contiguous().view(-1).view(torch.int16).numpy()  # NumPy has no bfloat16
    shape = repr(tuple(tensor.shape)).encode()
    return hashlib.sha256(shape + hashlib.sha256(bits.data).digest()).digest()
