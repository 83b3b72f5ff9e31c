"""Computes digests of models and tensors from their content.

One checkpoint with the same LoRAs has the same digest on any device, whatever its file is called.
"""

import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .encoders import encoders
from .model import Checkpoint, Clip, Model, training_sigmas

_MAX_DEPTH = 12  # of nested objects that are looked into


def fingerprint(*values: Any) -> str:
    """Return a digest of tensors, settings and collections of them.

    A tensor's values count to 8 significant bits, which is what every precision that a model is loaded in keeps.
    """
    with ThreadPoolExecutor(4) as pool:
        digests = pool.map(_hashed, _leaves(values, _MAX_DEPTH))
        return hashlib.sha256(b"".join(digests)).hexdigest()[:24]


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


def of_checkpoint(checkpoint: Checkpoint) -> str:
    """Return a digest of the model, CLIP and VAE. Other nodes' patches count by their kind and by what they hold."""
    model, clip, vae = checkpoint
    return fingerprint(of_model(model), of_clip(clip), _weights(vae.patcher, ""), model.model_options)


def _weights(patcher: Model, prefix: str) -> dict[str, Any]:
    """Return each weight as the file has it, followed by its patches. A loaded module's may have LoRAs merged in."""
    return {key: [original[0], *patches] for key, (original, *patches) in patcher.get_key_patches(prefix).items()}


def _leaves(value: Any, depth: int) -> Iterator[Tensor | str]:
    """Flatten any value into tensors and strings, in an order that is the same on every run."""
    if isinstance(value, Tensor):
        yield value
    elif value is None or isinstance(value, str | bytes | int | float):
        yield repr(value)
    elif not depth or isinstance(value, torch.nn.Module | Model | ModuleType | type):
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


def _hashed(leaf: Tensor | str) -> bytes:
    if isinstance(leaf, str):
        return hashlib.sha256(leaf.encode()).digest()
    with torch.inference_mode():
        rounded = leaf.detach().half().bfloat16()
        bits = rounded.contiguous().view(-1).view(torch.int16).cpu().numpy()  # NumPy has no bfloat16
    shape = repr(tuple(leaf.shape)).encode()
    return hashlib.sha256(shape + hashlib.sha256(bits.data).digest()).digest()
