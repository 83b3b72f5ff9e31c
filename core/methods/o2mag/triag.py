"""Tri-branch attention (TriAG) as a model patch: two side branches inject keys and values into the sampled latent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ...comfy import passes, patching
from ...comfy.memory import batches_pay
from ...comfy.model import Layer, Model, Unet, attention_layers, layer_at, layer_factors, progress_at
from ...comfy.passes import Options
from ...comfy.prompt import Encoded
from ...diffusion.cells import Region, latent_region
from . import dae
from .config import O2MAGConfig
from .equations.attention import Projections, inject
from .equations.ddim import Trajectory
from .inversion import require_text_to_image

Recording = dict[Layer, Projections]
"""What one branch injects at one step. Row 0 is the positive prompt's, and row 1, if any, the negative prompt's."""

Recordings = dict[tuple[float, bool], Recording]
"""A reference's recordings, by sigma and by whether there is a negative row. They hold for one job."""

_POSITIVE_ROW = 0
_NEGATIVE_ROW = 1


@dataclass(frozen=True, eq=False)
class Branch:
    """An inverted photo with its positive prompt and its mask.

    The reference branch's keys are read inside its mask, and a normal branch's outside.
    """

    trajectory: Trajectory
    prompt: Encoded
    mask: Tensor

    def region(self) -> Region:
        return latent_region(self.mask, self.trajectory.latents.shape[2:])


def injected_layers(model: Model, first_layer: int) -> list[Layer]:
    """The layers from number `first_layer` on.

    Below 0, they start where the paper's do: at the decoder's last block with its coarsest attention grid.
    """
    factors = layer_factors(model.model)
    if first_layer >= 0:
        first = layer_at(model, first_layer)
    else:
        block_starts = [layer for layer in factors if layer[0] == "output" and layer[2] == 0]
        first = max(block_starts, key=lambda layer: (factors[layer], layer))
    layers = list(factors)
    return layers[layers.index(first) :]


def patch(
    model: Model,
    reference: Branch,
    normals: Sequence[Branch],
    config: O2MAGConfig,
    recordings: Recordings | None = None,
) -> Model:
    """Add TriAG to a model.

    Give one normal branch for each latent of a batch, or one for all. Its mask is the target mask.
    Normal branches have one prompt, and those with one trajectory share their UNet evaluations.
    A caller that passes the same `recordings` each time runs the reference branch only once.
    """
    require_text_to_image(model)
    late_layers = injected_layers(model, config.first_layer)
    reference.trajectory.require(normals[0].trajectory.sigmas, normals[0].trajectory.latents)
    wrapper = _Injection(
        all_layers=attention_layers(model),
        late_layers=late_layers,
        reference=reference,
        normals=normals,
        defect=reference.region(),
        targets=[normal.region() for normal in normals],
        config=config,
        recordings=recordings,
    )
    return patching.wrapped(model, "flawsmith_triag", wrapper)


@dataclass(frozen=True, eq=False)
class _SidePass:
    """What the reference and normal branches have in common at one step."""

    unet: Unet
    sigma: Tensor
    sigma_value: float
    negative: Encoded | None
    layers: list[Layer]
    warm_start: bool
    options: Options

    def record(self, branches: Sequence[Branch], inside: Region | None = None) -> list[Recording]:
        """Run the branches in one batch, and keep each one's projections, or only those `inside` a region."""
        recordings: dict[Trajectory, Recording] = {branch.trajectory: {} for branch in branches}
        trajectories = list(recordings)

        def keep(layer: Layer, q: Tensor, k: Tensor, v: Tensor, options: Options) -> None:
            for number, recording in enumerate(recordings.values()):
                rows = slice(number, None, len(trajectories))
                projections = Projections(k[rows], v[rows], q[rows] if self.warm_start else None)
                if inside is not None:
                    projections = projections.at(inside.split(patching.grid(options), q).inside)
                recording[layer] = projections

        device = self.sigma.device
        prompts = [branches[0].prompt]
        if self.negative is not None:
            prompts.append(self.negative)
        latents = torch.cat([trajectory.at(self.sigma_value) for trajectory in trajectories])
        x = latents.to(device).repeat(len(prompts), 1, 1, 1)
        stacked = Encoded.stack(prompts, len(trajectories), device)
        readers = {layer: partial(keep, layer) for layer in self.layers}
        passes.read(self.unet, x, self.sigma[:1], stacked, self.options, kind="attn1", readers=readers)
        return [recordings[branch.trajectory] for branch in branches]


@dataclass(frozen=True, eq=False)
class _Injection:
    """Wraps each model evaluation: it runs the side branches, and then the target with their keys and values."""

    all_layers: list[Layer]
    late_layers: list[Layer]
    reference: Branch
    normals: Sequence[Branch]
    defect: Region
    targets: list[Region]
    config: O2MAGConfig
    recordings: Recordings | None

    def __call__(
        self,
        executor: Callable[..., list[Tensor]],
        unet: Unet,
        conds: patching.Conds,
        x: Tensor,
        sigma: Tensor,
        model_options: Options,
    ) -> list[Tensor]:
        options = model_options["transformer_options"]
        self.normals[0].trajectory.require(options["sample_sigmas"][:-1], x)  # the last sigma is never evaluated
        warm_start = progress_at(unet, sigma) < self.config.warm_start
        side_pass = _SidePass(
            unet=unet,
            sigma=sigma,
            sigma_value=float(sigma[0]),
            negative=patching.first_prompt(conds, options, positive=False),
            layers=self.all_layers if warm_start else self.late_layers,
            warm_start=warm_start,
            options=passes.back_end(options, x.device),
        )
        reference = self._record_reference(side_pass)
        normals = side_pass.record(self.normals) if self.config.normal_branch else []

        temperature = 1.0 if warm_start else options.get(dae.TEMPERATURE, 1.0)
        patches = {
            layer: partial(self._attention, reference[layer], [normal[layer] for normal in normals], temperature)
            for layer in side_pass.layers
        }
        patched = patching.with_patches(model_options, "attn1", patches, x)
        if len(self.targets) == 1 or batches_pay(x.device):
            return executor(unet, conds, x, sigma, patched)
        # On a CPU each latent is evaluated alone, so that its result does not depend on its batch, to the bit.
        alone = [executor(unet, conds, x[n, None], sigma[n, None], patching.only(patched, n)) for n in range(len(x))]
        return [torch.cat(predictions) for predictions in zip(*alone, strict=True)]

    def _record_reference(self, side_pass: _SidePass) -> Recording:
        key = side_pass.sigma_value, side_pass.negative is not None
        if self.recordings is not None and key in self.recordings:
            return _on_device(self.recordings[key], side_pass.sigma.device)
        (recording,) = side_pass.record([self.reference], self.defect)
        if self.recordings is not None:
            self.recordings[key] = _on_device(recording, torch.device("cpu"))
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
        rows_by_mask = patching.rows_by_mask(len(self.targets), options)
        # Each row reads the side branches' row of the same prompt. Every mask's rows have their prompts in one order.
        _, first_rows = rows_by_mask[0]
        is_positive = patching.positive_rows(q, options)[first_rows]
        matching_rows = [_POSITIVE_ROW if positive else _NEGATIVE_ROW for positive in is_positive]
        reference = reference.take(matching_rows)
        out = torch.empty_like(q)
        for number, rows in rows_by_mask:
            target = self.targets[number].split(patching.grid(options), q)
            normal = normals[number].take(matching_rows) if normals else Projections(k[rows], v[rows])
            out[rows] = inject(q[rows], reference, normal.at(target.outside), target, options["n_heads"], temperature)
        return out


def _on_device(recording: Recording, device: torch.device) -> Recording:
    return {layer: projections.to(device) for layer, projections in recording.items()}
