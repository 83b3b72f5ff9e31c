"""Replacing attention for one model evaluation, beside other packs' patches."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from comfy.model_patcher import create_model_options_clone
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..diffusion.attention import attend
from ..errors import InputError
from .model import Layer, Model
from .passes import Options, back_end
from .prompt import Encoded

Patch = Callable[[Tensor, Tensor, Tensor, Options], Tensor]
Conds = list[list[dict[str, Any]] | None]
"""The entries of each prompt in one evaluation, in the guider's own order. The negative one's are None at cfg 1."""

_POSITIVE = "flawsmith_positive"
_ONLY = "flawsmith_only"


def wrapped(model: Model, key: str, wrapper: Callable[..., Any], outer: Callable[..., Any] | None = None) -> Model:
    """A clone that calls `wrapper` once per evaluation, however the host splits the batch, and `outer` once per run.

    They replace any of the same key.
    """
    clone = model.clone()
    wrappers = {WrappersMP.SAMPLER_SAMPLE: _note_positive, WrappersMP.CALC_COND_BATCH: wrapper}
    for kind, function in (wrappers | ({WrappersMP.OUTER_SAMPLE: outer} if outer else {})).items():
        clone.remove_wrappers_with_key(kind, key)
        clone.add_wrapper_with_key(kind, key, function)
    return clone


def _note_positive(
    executor: Callable[..., Tensor], guider: Any, sigmas: Tensor, extra_args: Options, *args: Any, **kwargs: Any
) -> Tensor:
    """Only the guider knows which prompt is the positive one: some evaluate it first, and some last."""
    ids = frozenset(entry["uuid"] for entry in guider.conds.get("positive") or ())
    extra_args["model_options"]["transformer_options"][_POSITIVE] = ids
    return executor(guider, sigmas, extra_args, *args, **kwargs)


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


def positive_rows(q: Tensor, options: Options) -> list[bool]:
    """For each row of a UNet call, whether it is the positive prompt's."""
    chunks = options["uuids"]
    return [entry in options[_POSITIVE] for entry in chunks for _ in range(len(q) // len(chunks))]


def only(model_options: Options, number: int) -> Options:
    """Options for an evaluation of that one latent of a batch."""
    return model_options | {"transformer_options": model_options["transformer_options"] | {_ONLY: number}}


def rows_by_mask(masks: int, options: Options) -> list[tuple[int, slice]]:
    """Each mask's number, and its rows of a UNet call. A batch has one mask, or one for each of its latents."""
    if _ONLY in options:
        return [(options[_ONLY], slice(None))]
    return [(number, slice(number, None, masks)) for number in range(masks)]


def grid(options: Options) -> list[int]:
    return options["activations_shape"][2:]


def entries(conds: Conds, options: Options, *, positive: bool) -> list[Options]:
    """This evaluation's entries of the positive prompt, or of all the others."""
    return [entry for prompt in conds for entry in prompt or () if (entry["uuid"] in options[_POSITIVE]) == positive]


def first_prompt(conds: Conds, options: Options, *, positive: bool) -> Encoded | None:
    """The first of those entries, if there is one."""
    found = entries(conds, options, positive=positive)
    return Encoded(found[0]["model_conds"]["c_crossattn"].cond[:1], found[:1]) if found else None
