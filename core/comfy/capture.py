"""Captures a word's cross-attention maps while any sampler runs.

The maps are stored as an attribute of the tensor that the sampler returns. ComfyUI therefore caches, drops and
recomputes them together with that result, and one run can never be given the maps of another.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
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
from .model import Layer, Model, layer_factors, progress_at
from .passes import Options
from .prompt import Phrase

_CAPTURED = "flawsmith_captured"  # the attribute of a sampler's result that holds each word's Capture
_POOLED_TOLERANCE = 0.02  # two pooled outputs within this relative distance come from the same text


@dataclass
class Capture:
    """One word's attention map in each layer, at the sampling step whose noise is `sigma`.

    `cell` is the side of a latent cell in pixels.
    """

    cell: int
    sigma: float | None = None
    layers: list[LayerMap] = field(default_factory=list)

    def of_latent(self, number: int) -> "Capture":
        """The maps of one latent of the batch."""
        return replace(self, layers=[LayerMap(layer.factor, layer.shares[number, None]) for layer in self.layers])


@dataclass
class _Run:
    """One sampling run's `capture`, and the sigmas at which it can skip making maps. Its first call finds those."""

    capture: Capture
    skipped: Collection[float] | None = None


def patch(model: Model, phrase: Phrase, word: str, at: float, factors: Collection[int] | None = None) -> Model:
    """Return a clone of the model that captures the word's attention at one sampling step.

    That is the last step no further than `at` (0 to 1) down the noise schedule, or the first step if all are further.
    With `factors`, only the layers whose grids are that much coarser than the latent are read.
    """
    layers = {layer: factor for layer, factor in layer_factors(model.model).items() if not factors or factor in factors}
    key = f"flawsmith_capture {word}"
    return patching.wrapped(model, key, partial(_record, key, phrase, at, layers), partial(_attach, key, word))


def captured(samples: Tensor, word: str = "") -> Capture:
    """Return the attention captured while `samples` was sampled. The word may be left out if there was only one."""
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
    """Wrap a whole sampling run: give it an empty Capture to fill, and attach that to its result."""
    guider = executor.class_obj
    latent_format = guider.model_patcher.model.latent_format
    capture = Capture(cell=getattr(latent_format, "spacial_downscale_ratio", 8))
    guider.model_options["transformer_options"][key] = _Run(capture)  # these options are this run's own copy
    samples = executor(*args, **kwargs)

    captures = dict(getattr(samples, _CAPTURED, {}))
    if capture.layers:
        captures[word] = capture
    # ComfyUI converts the result in just this way. That would make a new tensor, without the attribute, unless the
    # conversion has already been done.
    dtype = getattr(comfy.model_management, "intermediate_dtype", lambda: samples.dtype)()
    samples = samples.to(comfy.model_management.intermediate_device(), dtype, copy=True)
    setattr(samples, _CAPTURED, captures)
    return samples


def _record(
    key: str,
    phrase: Phrase,
    at: float,
    layers: Mapping[Layer, int],
    executor: Callable[..., list[Tensor]],
    model: BaseModel,
    conds: patching.Conds,
    x: Tensor,
    sigma: Tensor,
    model_options: Options,
) -> list[Tensor]:
    """Wrap one denoising call, and replace the run's captured maps with this call's if its step is due."""
    options = model_options["transformer_options"]
    run: _Run = options[key]
    capture = run.capture
    entries = patching.entries(conds, options, positive=True)
    if not entries:
        return executor(model, conds, x, sigma, model_options)
    if run.skipped is None:
        _require_prompt(entries, phrase)
        run.skipped = _superseded(model, options["sample_sigmas"], at)
    level = float(sigma[0])
    if level in run.skipped or not _is_due(capture, model, sigma, level, at):
        return executor(model, conds, x, sigma, model_options)
    capture.sigma = level
    capture.layers = []

    def keep_map(factor: int, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        positive = patching.positive_rows(q, options)
        if any(positive):
            rows = slice(positive.index(True), positive.index(True) + sum(positive))  # one prompt's rows are adjacent
            capture.layers.append(reading.layer_map(phrase, factor, q[rows], k[rows], options))
        return attend(q, k, v, options["n_heads"])

    patches = {layer: partial(keep_map, factor) for layer, factor in layers.items()}
    denoised = executor(model, conds, x, sigma, patching.with_patches(model_options, "attn2", patches, x))
    capture.layers = [LayerMap(layer.factor, layer.shares.cpu()) for layer in capture.layers]
    return denoised


def _superseded(model: BaseModel, sigmas: Tensor, at: float) -> set[float]:
    """The sigmas of a run's schedule whose maps a later step would replace.

    No step starts from the last sigma. A sampler that chooses sigmas of its own has maps made at all of those.
    """
    due = [float(sigma) for sigma in sigmas[:-1] if progress_at(model, sigma[None]) <= at]
    return set(due[:-1]) - set(due[-1:])


def _is_due(capture: Capture, model: BaseModel, sigma: Tensor, level: float, at: float) -> bool:
    if capture.sigma is None:
        return True
    if capture.sigma == level:
        return False  # a second call at the same sigma comes from another node pack, and may be perturbed
    return progress_at(model, sigma) <= at


def _require_prompt(entries: list[Options], phrase: Phrase) -> None:
    """Raise unless the sampler's positive prompt is the phrase's text: in another, other words hold its positions.

    The pooled outputs are compared, because optimising a prompt's embedding (as AGO does) leaves those unchanged.
    """
    if len(entries) > 1:
        raise InputError(f"Capture Attention reads one positive prompt, but the sampler has {len(entries)}.")
    sampler_pooled = entries[0].get("pooled_output")
    phrase_pooled = phrase.conditioning[0][1].get("pooled_output")
    sampler_length = entries[0]["model_conds"]["c_crossattn"].cond.shape[1]
    same = sampler_length >= phrase.length
    if same and sampler_pooled is not None and phrase_pooled is not None:
        distance = torch.dist(sampler_pooled.to(phrase_pooled), phrase_pooled)
        same = bool(distance <= _POOLED_TOLERANCE * phrase_pooled.norm())
    if not same:
        raise InputError(
            "The sampler's positive prompt is not the text that Capture Attention was given. "
            "Connect that node's positive output, or give both the same text and CLIP."
        )
