"""Replacing attention for one model evaluation, beside other packs' patches."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from comfy.model_patcher import create_model_options_clone
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..errors import InputError
from ..methods.attention import attend
from .model import Layer, Model
from .passes import Options, back_end

Patch = Callable[[Tensor, Tensor, Tensor, Options], Tensor]
Conds = list[list[dict[str, Any]] | None]
"""The sampler's prompts: the positive one's entries, then the negative one's, which are None at cfg 1."""

POSITIVE = 0


def wrapped(model: Model, key: str, wrapper: Callable[..., Any]) -> Model:
    """A clone that calls `wrapper` once per evaluation, however the host splits the batch. It replaces its own kind."""
    clone = model.clone()
    clone.remove_wrappers_with_key(WrappersMP.CALC_COND_BATCH, key)
    clone.add_wrapper_with_key(WrappersMP.CALC_COND_BATCH, key, wrapper)
    return clone


def with_patches(model_options: Options, kind: str, patches: Mapping[Layer, Patch], x: Tensor) -> Options:
    """A copy of the options with `patches` on "attn1" or "attn2". A patch already there keeps its effect."""
    model_options = create_model_options_clone(model_options)
    options = model_options["transformer_options"]
    options.update(back_end(options, x.device))
    slots = options.setdefault("patches_replace", {}).setdefault(kind, {})
    for layer, patch in patches.items():
        slots[layer] = partial(_apply, patch, slots.get(layer, slots.get(layer[:2])), x.shape)
    return model_options


def _apply(
    patch: Patch, previous: Patch | None, shape: tuple[int, ...], q: Tensor, k: Tensor, v: Tensor, options: Options
) -> Tensor:
    if tuple(options["original_shape"][2:]) != shape[2:]:
        raise InputError("Flawsmith's masks cover the whole latent. Remove the area conditioning or tiling.")
    ours = patch(q, k, v, options)
    return ours if previous is None else previous(q, k, v, options) + ours - attend(q, k, v, options["n_heads"])


def row_prompts(q: Tensor, options: Options) -> list[int]:
    """For each row of a UNet call, its prompt's index in `Conds`."""
    chunks = options["cond_or_uncond"]
    return [prompt for prompt in chunks for _ in range(len(q) // len(chunks))]


def grid(options: Options) -> list[int]:
    return options["activations_shape"][2:]


def first_context(entries: list[dict[str, Any]]) -> Tensor:
    return entries[0]["model_conds"]["c_crossattn"].cond[:1]
