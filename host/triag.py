"""Tri-branch attention as a model patch: two side passes lend their keys and values to the sampled latent."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..methods.attention import Source, graft
from ..methods.cells import Region, latent_region
from ..methods.ddim import Trajectory
from ..methods.settings import Settings
from . import dae, passes, patching, prompt
from .model import Layer, Model, attention_layers, layer_at, progress_at, require_text_to_image
from .passes import Options

Recording = dict[Layer, Source]
Memo = dict[tuple[float, bool], Recording]
"""A branch's recordings, by sigma and by whether there is a negative row. They hold for one job."""


@dataclass(frozen=True, eq=False)
class Branch:
    """An inverted photo, its positive prompt, and the mask that its keys are read in (reference) or around (normal)."""

    trajectory: Trajectory
    context: Tensor
    mask: Tensor


def patch(model: Model, reference: Branch, normal: Branch, settings: Settings, memo: Memo | None = None) -> Model:
    """The normal branch's mask is the target mask. Whoever passes `memo` pays for the reference only once."""
    require_text_to_image(model)
    layer_at(model, settings.first_layer)
    reference.trajectory.require(normal.trajectory.sigmas, normal.trajectory.latents)
    defect, target = (latent_region(side.mask, side.trajectory.latents.shape[2:]) for side in (reference, normal))
    wrapper = _Graft(attention_layers(model), reference, normal, defect, target, settings, memo)
    return patching.wrapped(model, "flawsmith_triag", wrapper)


@dataclass(frozen=True, eq=False)
class _SidePass:
    """What both side branches share at one step."""

    model: BaseModel
    sigma: Tensor
    negative: Tensor | None
    layers: list[Layer]
    warm: bool
    options: Options

    def record(self, branch: Branch, region: Region, *, inside: bool) -> Recording:
        """Row 0 is the positive prompt's; row 1, if the sampler has one, is the negative prompt's."""
        recording: Recording = {}

        def keep(layer: Layer, q: Tensor, k: Tensor, v: Tensor, options: Options) -> None:
            split = region.split(patching.grid(options), q)
            recording[layer] = Source.gather(q, k, v, split.inside if inside else split.outside, lend_queries=self.warm)

        device = self.sigma.device
        contexts = [branch.context] if self.negative is None else [branch.context, self.negative]
        context = prompt.stack([context.to(device, torch.float32) for context in contexts])
        x = branch.trajectory.at(float(self.sigma[0])).to(device)
        readers = {layer: partial(keep, layer) for layer in self.layers}
        passes.read(self.model, x, self.sigma, context, self.options, kind="attn1", readers=readers)
        return recording


@dataclass(frozen=True, eq=False)
class _Graft:
    layers: list[Layer]
    reference: Branch
    normal: Branch
    defect: Region
    target: Region
    settings: Settings
    memo: Memo | None

    def __call__(
        self,
        executor: Callable[..., list[Tensor]],
        model: BaseModel,
        conds: patching.Conds,
        x: Tensor,
        sigma: Tensor,
        model_options: Options,
    ) -> list[Tensor]:
        options = model_options["transformer_options"]
        self.normal.trajectory.require(options["sample_sigmas"][:-1], x)  # the last level is never evaluated
        warm = progress_at(model, sigma) < self.settings.warm_start
        layers = self.layers if warm else self.layers[self.settings.first_layer :]
        negative = patching.first_context(conds, options, positive=False)
        side = _SidePass(model, sigma, negative, layers, warm, passes.back_end(options, x.device))
        reference, normal = self._reference(side), side.record(self.normal, self.target, inside=False)
        temperature = 1.0 if warm else options.get(dae.TEMPERATURE, 1.0)
        patches = {layer: partial(self._attention, reference[layer], normal[layer], temperature) for layer in layers}
        return executor(model, conds, x, sigma, patching.with_patches(model_options, "attn1", patches, x))

    def _reference(self, side: _SidePass) -> Recording:
        key = float(side.sigma[0]), side.negative is not None
        if self.memo is not None and key in self.memo:
            return self.memo[key]
        recording = side.record(self.reference, self.defect, inside=True)
        if self.memo is not None:
            self.memo[key] = {layer: lent.take(slice(None), torch.device("cpu")) for layer, lent in recording.items()}
        return recording

    def _attention(
        self, reference: Source, normal: Source, temperature: float, q: Tensor, _k: Tensor, _v: Tensor, options: Options
    ) -> Tensor:
        rows = [0 if positive else 1 for positive in patching.positive_rows(q, options)]
        target = self.target.split(patching.grid(options), q)
        return graft(
            q, reference.take(rows, q.device), normal.take(rows, q.device), target, options["n_heads"], temperature
        )
