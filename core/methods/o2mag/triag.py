"""Tri-branch attention as a model patch: two side passes lend their keys and values to the sampled latent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ...comfy import passes, patching
from ...comfy.memory import batches_pay
from ...comfy.model import Layer, Model, attention_layers, injected_layers, progress_at, require_text_to_image
from ...comfy.passes import Options
from ...comfy.prompt import Encoded
from ...diffusion.cells import Region, latent_region
from ..settings import O2MAGConfig
from . import dae
from .equations.attention import Projections, inject
from .equations.ddim import Trajectory

Recording = dict[Layer, Projections]
Memo = dict[tuple[float, bool], Recording]
"""A branch's recordings, by sigma and by whether there is a negative row. They hold for one job."""


@dataclass(frozen=True, eq=False)
class Branch:
    """An inverted photo, its positive prompt, and the mask that its keys are read in (reference) or around (normal)."""

    trajectory: Trajectory
    prompt: Encoded
    mask: Tensor


def patch(
    model: Model, reference: Branch, normals: Sequence[Branch], settings: O2MAGConfig, memo: Memo | None = None
) -> Model:
    """One normal branch for each latent of a batch, or one for all. Its mask is the target mask.

    Normal branches have one prompt, and those with one trajectory share their passes. Whoever passes `memo` pays for
    the reference only once.
    """
    require_text_to_image(model)
    layers = attention_layers(model), injected_layers(model, settings.first_layer)
    reference.trajectory.require(normals[0].trajectory.sigmas, normals[0].trajectory.latents)
    defect, *targets = (latent_region(side.mask, side.trajectory.latents.shape[2:]) for side in (reference, *normals))
    wrapper = _Graft(*layers, reference, normals, defect, targets, settings, memo)
    return patching.wrapped(model, "flawsmith_triag", wrapper)


@dataclass(frozen=True, eq=False)
class _SidePass:
    """What both side branches share at one step."""

    model: BaseModel
    sigma: Tensor
    level: float
    negative: Encoded | None
    layers: list[Layer]
    warm: bool
    options: Options

    def record(self, branches: Sequence[Branch], inside: Region | None = None) -> list[Recording]:
        """In each, row 0 is the positive prompt's; row 1, if the sampler has one, is the negative prompt's."""
        recordings: dict[Trajectory, Recording] = {branch.trajectory: {} for branch in branches}
        paths = list(recordings)

        def keep(layer: Layer, q: Tensor, k: Tensor, v: Tensor, options: Options) -> None:
            for number, recording in enumerate(recordings.values()):
                rows = slice(number, None, len(paths))
                lent = Projections(k[rows], v[rows], q[rows] if self.warm else None)
                recording[layer] = lent if inside is None else lent.at(inside.split(patching.grid(options), q).inside)

        device = self.sigma.device
        prompts = [branches[0].prompt] if self.negative is None else [branches[0].prompt, self.negative]
        x = torch.cat([path.at(self.level) for path in paths]).to(device).repeat(len(prompts), 1, 1, 1)
        readers = {layer: partial(keep, layer) for layer in self.layers}
        rows = Encoded.stack(prompts, len(paths), device)
        passes.read(self.model, x, self.sigma[:1], rows, self.options, kind="attn1", readers=readers)
        return [recordings[branch.trajectory] for branch in branches]


@dataclass(frozen=True, eq=False)
class _Graft:
    all_layers: list[Layer]
    late_layers: list[Layer]
    reference: Branch
    normals: Sequence[Branch]
    defect: Region
    targets: list[Region]
    settings: O2MAGConfig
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
        self.normals[0].trajectory.require(options["sample_sigmas"][:-1], x)  # the last level is never evaluated
        warm = progress_at(model, sigma) < self.settings.warm_start
        layers = self.all_layers if warm else self.late_layers
        negative = patching.first_prompt(conds, options, positive=False)
        side = _SidePass(model, sigma, float(sigma[0]), negative, layers, warm, passes.back_end(options, x.device))
        reference = self._reference(side)
        normals = side.record(self.normals) if self.settings.normal_branch else []
        temperature = 1.0 if warm else options.get(dae.TEMPERATURE, 1.0)
        patches = {
            layer: partial(self._attention, reference[layer], [normal[layer] for normal in normals], temperature)
            for layer in layers
        }
        patched = patching.with_patches(model_options, "attn1", patches, x)
        if len(self.targets) == 1 or batches_pay(x.device):
            return executor(model, conds, x, sigma, patched)
        alone = [executor(model, conds, x[n, None], sigma[n, None], patching.only(patched, n)) for n in range(len(x))]
        return [torch.cat(predictions) for predictions in zip(*alone, strict=True)]

    def _reference(self, side: _SidePass) -> Recording:
        key = side.level, side.negative is not None
        if self.memo is not None and key in self.memo:
            return {layer: lent.to(side.sigma.device) for layer, lent in self.memo[key].items()}
        (recording,) = side.record([self.reference], self.defect)
        if self.memo is not None:
            self.memo[key] = {layer: lent.to(torch.device("cpu")) for layer, lent in recording.items()}
        return recording

    def _attention(
        self,
        reference: Projections,
        normals: Sequence[Projections],
        temperature: float,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        options: Options,
    ) -> Tensor:
        prompts = [0 if positive else 1 for positive in patching.positive_rows(q, options)]
        groups = patching.rows_by_mask(len(self.targets), options)
        prompts = prompts[groups[0][1]]
        reference, out = reference.take(prompts), torch.empty_like(q)
        for number, rows in groups:
            target = self.targets[number].split(patching.grid(options), q)
            normal = normals[number].take(prompts) if normals else Projections(k[rows], v[rows])
            out[rows] = inject(q[rows], reference, normal.at(target.outside), target, options["n_heads"], temperature)
        return out
