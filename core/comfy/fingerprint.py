"""Digests of models and tensors by content: the same for one file and its LoRAs on any device, whatever its name."""

import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .encoders import encoders
from .model import Checkpoint, Clip, Model, training_sigmas

_DEEPEST = 12


def fingerprint(*values: Any) -> str:
    """Of tensors, settings and collections of them. Floats count to 8 bits, which every loaded precision keeps."""
    with ThreadPoolExecutor(4) as pool:
        return hashlib.sha256(b"".join(pool.map(_hashed, _leaves(values, _DEEPEST)))).hexdigest()[:24]


def of_model(model: Model) -> str:
    """The UNet's weights, LoRAs and noise schedule."""
    kind = [base.__name__ for base in type(model.get_model_object("model_sampling")).__bases__]
    return fingerprint(_weights(model, "diffusion_model."), kind, training_sigmas(model)[::100].log().round(decimals=2))


def of_clip(clip: Clip) -> str:
    weights = (_weights(clip.patcher, f"clip_{encoder.key}.transformer.text_model.") for encoder in encoders(clip))
    return fingerprint(*weights, clip.layer_idx)


def of_checkpoint(checkpoint: Checkpoint) -> str:
    """Other nodes' patches count by their kind and what they hold."""
    model, clip, vae = checkpoint
    return fingerprint(of_model(model), of_clip(clip), _weights(vae.patcher, ""), model.model_options)


def _weights(patcher: Model, prefix: str) -> dict[str, Any]:
    """As the file has them: a loaded model's own may have its LoRAs merged in."""
    return {key: [first[0], *patches] for key, (first, *patches) in patcher.get_key_patches(prefix).items()}


def _leaves(value: Any, depth: int) -> Iterator[Tensor | str]:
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
        for item in value if isinstance(value, list | tuple) else sorted(value, key=str):
            yield from _leaves(item, depth - isinstance(value, list))
    else:
        yield getattr(value, "__qualname__", type(value).__qualname__)
        enclosed = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        yield from _leaves([enclosed, getattr(value, "__dict__", None)], depth - 1)


def _hashed(leaf: Tensor | str) -> bytes:
    if isinstance(leaf, str):
        return hashlib.sha256(leaf.encode()).digest()
    with torch.inference_mode():
        values = leaf.detach().half().bfloat16().contiguous().view(-1).view(torch.int16).cpu().numpy()
    return hashlib.sha256(repr(tuple(leaf.shape)).encode() + hashlib.sha256(values.data).digest()).digest()
