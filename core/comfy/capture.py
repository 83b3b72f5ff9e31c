"""Capturing a word's attention under any sampler.

The maps travel on the tensor that the sampler returns. So they are cached, dropped and re-made with that very result,
and no run can be given another's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import comfy.model_management
import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..diffusion.attention import attend
from ..diffusion.maps import LayerMap
from ..errors import InputError
from . import patching, reading
from .model import Model, layer_factors, progress_at
from .passes import Options
from .prompt import Phrase

_CAPTURED = "flawsmith_captured"


@dataclass
class Capture:
    """One word's map in each layer at one step. `cell` is the pixels along a latent cell's side."""

    cell: int
    sigma: float | None = None
    layers: list[LayerMap] = field(default_factory=list)


def patch(model: Model, phrase: Phrase, word: str, at: float) -> Model:
    """Keeps the last step that is no further than `at` down the noise schedule, or else the first."""
    layer_factors(model.model)
    key = f"flawsmith_capture {word}"
    return patching.wrapped(model, key, partial(_record, key, phrase, at), partial(_attach, key, word))


def captured(samples: Tensor, word: str = "") -> Capture:
    """What was captured while `samples` was made. The word may be left out if there was only one."""
    captures: dict[str, Capture] = getattr(samples, _CAPTURED, {})
    if not captures:
        raise InputError(
            "This latent has no captured attention. Give the sampler the model from Capture Attention, "
            "and connect the sampler's first output here directly."
        )
    if not word and len(captures) == 1:
        return next(iter(captures.values()))
    if word not in captures:
        raise InputError(f"Set word to one of those captured: {', '.join(map(repr, captures))}.")
    return captures[word]


def _attach(key: str, word: str, executor: Any, *args: Any, **kwargs: Any) -> Tensor:
    guider = executor.class_obj
    capture = Capture(getattr(guider.model_patcher.model.latent_format, "spacial_downscale_ratio", 8))
    guider.model_options["transformer_options"][key] = capture  # these options are this run's own copy
    samples = executor(*args, **kwargs)
    others = getattr(samples, _CAPTURED, {})
    # The host converts the result in just this way, which makes a new tensor unless there is nothing left to do.
    dtype = getattr(comfy.model_management, "intermediate_dtype", lambda: samples.dtype)()
    samples = samples.to(comfy.model_management.intermediate_device(), dtype, copy=True)
    setattr(samples, _CAPTURED, others | ({word: capture} if capture.layers else {}))
    return samples


def _record(
    key: str,
    phrase: Phrase,
    at: float,
    executor: Callable[..., list[Tensor]],
    model: BaseModel,
    conds: patching.Conds,
    x: Tensor,
    sigma: Tensor,
    model_options: Options,
) -> list[Tensor]:
    options = model_options["transformer_options"]
    capture: Capture = options[key]
    entries = patching.entries(conds, options, positive=True)
    # A second evaluation at one level is another pack's, perturbed perhaps.
    passed = capture.sigma is not None and (capture.sigma == float(sigma[0]) or progress_at(model, sigma) > at)
    if passed or not entries:
        return executor(model, conds, x, sigma, model_options)
    _require_prompt(entries, phrase)
    capture.sigma, capture.layers = float(sigma[0]), []

    def keep(factor: int, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        if any(rows := patching.positive_rows(q, options)):
            capture.layers.append(reading.layer_map(phrase, factor, q[rows], k[rows], options))
        return attend(q, k, v, options["n_heads"])

    patches = {layer: partial(keep, factor) for layer, factor in layer_factors(model).items()}
    denoised = executor(model, conds, x, sigma, patching.with_patches(model_options, "attn2", patches, x))
    capture.layers = [LayerMap(layer.factor, layer.shares.cpu()) for layer in capture.layers]
    return denoised


def _require_prompt(entries: list[Options], phrase: Phrase) -> None:
    """In another text, another word would stand at these positions. AGO keeps a prompt's pooled output."""
    if len(entries) > 1:
        raise InputError(f"Capture Attention reads one positive prompt, but the sampler has {len(entries)}.")
    theirs, ours = entries[0].get("pooled_output"), phrase.conditioning[0][1].get("pooled_output")
    same = entries[0]["model_conds"]["c_crossattn"].cond.shape[1] >= phrase.length
    if same and theirs is not None and ours is not None:
        same = bool(torch.dist(theirs.to(ours), ours) <= 0.02 * ours.norm())
    if not same:
        raise InputError(
            "The sampler's positive prompt is not the text that Capture Attention was given. "
            "Connect that node's positive output, or give both the same text and CLIP."
        )
