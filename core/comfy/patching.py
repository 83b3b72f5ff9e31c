"""Replaces attention layers for one denoising call at a time, without undoing other node packs' patches.

A denoising call is a sampler's request for all its prompts at one sigma. ComfyUI may split it into several UNet calls.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from comfy.model_patcher import create_model_options_clone
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..diffusion.attention import attend
from ..errors import InputError
from .model import Layer, Model, Unet
from .passes import Options, back_end, require_own_prompts
from .prompt import Encoded

Patch = Callable[[Tensor, Tensor, Tensor, Options], Tensor]
Conds = list[list[dict[str, Any]] | None]
"""The entries of each prompt in one denoising call, in the guider's own order. The negative prompt is None at cfg 1."""

# Flawsmith's own keys in the transformer options.
_POSITIVE = "flawsmith_positive"  # the ids of the positive prompt's entries
_ONLY = "flawsmith_only"  # which latent of the batch is being evaluated alone


def wrapped(model: Model, key: str, wrapper: Callable[..., Any], outer: Callable[..., Any] | None = None) -> Model:
    """Return a clone of the model with `wrapper` round each denoising call, and `outer` round each sampling run.

    `wrapper` runs once a call, however ComfyUI splits the batch. Both replace any wrappers that have the same key.
    """
    clone = model.clone()
    wrappers = {WrappersMP.SAMPLER_SAMPLE: _note_positive, WrappersMP.CALC_COND_BATCH: wrapper}
    if outer:
        wrappers[WrappersMP.OUTER_SAMPLE] = outer
    for kind, function in wrappers.items():
        clone.remove_wrappers_with_key(kind, key)
        clone.add_wrapper_with_key(kind, key, function)
    return clone


def _note_positive(
    executor: Callable[..., Tensor], guider: Any, sigmas: Tensor, extra_args: Options, *args: Any, **kwargs: Any
) -> Tensor:
    """Record which entries are the positive prompt's. Only the guider knows: some evaluate it first, and some last."""
    require_own_prompts(guider.inner_model, guider.conds.values())
    ids = frozenset(entry["uuid"] for entry in guider.conds.get("positive") or ())
    extra_args["model_options"]["transformer_options"][_POSITIVE] = ids
    return executor(guider, sigmas, extra_args, *args, **kwargs)


def with_patches(model_options: Options, kind: str, patches: Mapping[Layer, Patch], x: Tensor) -> Options:
    """Return a copy of the options in which `patches` replace the layers' "attn1" or "attn2" attention.

    A patch that is already on one of those layers keeps its effect.
    """
    model_options = create_model_options_clone(model_options)
    options = model_options["transformer_options"]
    options.update(back_end(options, x.device))
    slots = options.setdefault("patches_replace", {}).setdefault(kind, {})
    for layer, patch in patches.items():
        previous = slots.get(layer, slots.get(layer[:2]))  # ComfyUI falls back on a patch for the whole block
        slots[layer] = partial(_apply, patch, previous, x.shape)
    return model_options


def _apply(
    patch: Patch, previous: Patch | None, shape: tuple[int, ...], q: Tensor, k: Tensor, v: Tensor, options: Options
) -> Tensor:
    """Run our patch. If the layer had one already, add our change from plain attention to that patch's output."""
    if tuple(options["original_shape"][2:]) != shape[2:]:
        raise InputError("Flawsmith's masks cover the whole latent. Remove the area conditioning or tiling.")
    ours = patch(q, k, v, options)
    if previous is None:
        return ours
    return previous(q, k, v, options) + ours - attend(q, k, v, options["n_heads"])


def positive_rows(q: Tensor, options: Options) -> list[bool]:
    """Return, for each row of a UNet call, whether it belongs to the positive prompt."""
    entry_ids = options["uuids"]
    rows_per_entry = len(q) // len(entry_ids)
    return [entry_id in options[_POSITIVE] for entry_id in entry_ids for _ in range(rows_per_entry)]


def evaluate_alone(
    executor: Callable[..., list[Tensor]], unet: Unet, conds: Conds, x: Tensor, sigma: Tensor, model_options: Options
) -> list[Tensor]:
    """Make a denoising call for one latent at a time, each under its own row of any prompt that has a row for each."""
    predictions = []
    for number in range(len(x)):
        own_conds = [prompt and [_own_row(entry, number) for entry in prompt] for prompt in conds]
        options = model_options | {"transformer_options": model_options["transformer_options"] | {_ONLY: number}}
        predictions.append(executor(unet, own_conds, x[number, None], sigma[number, None], options))
    return [torch.cat(rows) for rows in zip(*predictions, strict=True)]


def _own_row(entry: Options, number: int) -> Options:
    context = entry["model_conds"]["c_crossattn"]
    row = context.cond[number % len(context.cond), None]
    return entry | {"model_conds": entry["model_conds"] | {"c_crossattn": type(context)(row)}}


def mask_numbers(q: Tensor, masks: int, options: Options) -> tuple[int, ...]:
    """Return, for each row of a UNet call, the number of its mask.

    `masks` is how many there are: a batch has either one mask, or one for each of its latents.
    """
    if _ONLY in options:
        return (options[_ONLY] % masks,) * len(q)
    return tuple(row % masks for row in range(len(q)))


def grid(options: Options) -> tuple[int, int]:
    """Return the height and width, in tokens, of the layer that is running."""
    height, width = options["activations_shape"][2:]
    return height, width


def entries(conds: Conds, options: Options, *, positive: bool) -> list[Options]:
    """Return a denoising call's entries of the positive prompt, or else those of all the other prompts."""
    all_entries = [entry for prompt in conds for entry in prompt or ()]
    return [entry for entry in all_entries if (entry["uuid"] in options[_POSITIVE]) == positive]


def first_prompt(conds: Conds, options: Options, *, positive: bool) -> Encoded | None:
    """Return the first of the matching `entries` as an encoded prompt of one row, or None if there is none."""
    found = entries(conds, options, positive=positive)
    if not found:
        return None
    context = found[0]["model_conds"]["c_crossattn"].cond
    return Encoded(context[:1], found[:1])
