"""Tri-branch attention (TriAG) as a model patch: two side branches inject keys and values into the sampled latent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ...comfy import passes, patching
from ...comfy.memory import batches_pay
from ...comfy.model import Layer, Model, Unet, attention_layers, layer_at, layer_factors, progress_at
from ...comfy.passes import Options
from ...comfy.prompt import Encoded
from ...comfy.shared_prefix import shared_prefix
from ...diffusion.splits import Masks
from . import dae
from .config import O2MAGConfig
from .equations.attention import Projections, inject
from .equations.ddim import Trajectories, Trajectory
from .inversion import require_text_to_image
from .recordings import Recording, Recordings


@dataclass(frozen=True, eq=False)
class Branch:
    """An inverted photo with its positive prompt and its mask.

    The reference branch's keys are read inside its mask, and a normal branch's outside.
    A reference with `recordings` runs only once, however many patches it is given to.
    """

    trajectory: Trajectory
    prompt: Encoded
    mask: Tensor
    recordings: Recordings | None = None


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


def patch(model: Model, references: Sequence[Branch], normals: Sequence[Branch], config: O2MAGConfig) -> Model:
    """Add TriAG to a model.

    Give a reference and a normal branch for each latent of a batch, or one pair for all. The normal branch's mask is
    the target mask. Normal branches have one prompt, and those with one trajectory share their UNet evaluations.
    """
    require_text_to_image(model)
    return patching.wrapped(model, "flawsmith_triag", _Injection(model, references, normals, config))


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

    def record(self, trajectories: Trajectories, positive: Encoded, defect: Masks | None = None) -> Recording:
        """Run the trajectories in one batch, and keep their projections, or only the keys and values of a `defect`."""
        recording: Recording = {}

        def keep(layer: Layer, q: Tensor, k: Tensor, v: Tensor, options: Options) -> None:
            recording[layer] = Projections(k, v, q if self.warm_start else None)
            if defect is not None:
                cells = defect.split((0,) * len(q), patching.grid(options), q.device).inside
                recording[layer] = recording[layer].at(tuple(range(len(q))), cells)

        prompts = [positive] if self.negative is None else [positive, self.negative]
        latents = trajectories.at(self.sigma_value, self.sigma.device)
        x = latents.repeat(len(prompts), 1, 1, 1)
        stacked = Encoded.stack(prompts, len(latents), x.device)
        readers = {layer: partial(keep, layer) for layer in self.layers}
        with shared_prefix(self.unet, len(latents), {"transformer_options": self.options}):
            passes.read(self.unet, x, self.sigma[:1], stacked, self.options, kind="attn1", readers=readers)
        return recording

    def record_reference(self, reference: Branch) -> Recording:
        def record() -> Recording:
            defect = Masks([reference.mask], reference.trajectory.grid)
            return self.record(Trajectories([reference.trajectory]), reference.prompt, defect)

        if reference.recordings is None:
            return record()
        return reference.recordings.get((self.sigma_value, self.negative is None), self.sigma.device, record)


class _Injection:
    """Wraps each model evaluation: it runs the side branches, and then the target with their keys and values."""

    def __init__(
        self, model: Model, references: Sequence[Branch], normals: Sequence[Branch], config: O2MAGConfig
    ) -> None:
        self._all_layers = attention_layers(model)
        self._late_layers = injected_layers(model, config.first_layer)
        self._config = config
        self._normal = normals[0]
        good = self._normal.trajectory

        self._references = list(dict.fromkeys(references))
        for reference in self._references:
            reference.trajectory.require(good.sigmas, good.latents)
        self._defects = Masks([reference.mask for reference in self._references], good.grid)
        self._targets = Masks([normal.mask for normal in normals], good.grid)
        windows = list(dict.fromkeys(normal.trajectory for normal in normals))
        self._windows = Trajectories(windows)

        # For each target mask, the number of its reference and of its good window.
        self._reference_of = [self._references.index(reference) for reference in references]
        self._window_of = [windows.index(normal.trajectory) for normal in normals]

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
        self._normal.trajectory.require(options["sample_sigmas"][:-1], x)  # the last sigma is never evaluated
        warm_start = progress_at(unet, sigma) < self._config.warm_start
        side_pass = _SidePass(
            unet=unet,
            sigma=sigma,
            sigma_value=float(sigma[0]),
            negative=patching.first_prompt(conds, options, positive=False),
            layers=self._all_layers if warm_start else self._late_layers,
            warm_start=warm_start,
            options=passes.back_end(options, x.device),
        )
        references = [side_pass.record_reference(reference) for reference in self._references]
        normal = side_pass.record(self._windows, self._normal.prompt) if self._config.normal_branch else {}

        temperature = 1.0 if warm_start else options.get(dae.TEMPERATURE, 1.0)
        patches = {
            layer: partial(self._attention, [one[layer] for one in references], normal.get(layer), temperature)
            for layer in side_pass.layers
        }
        patched = patching.with_patches(model_options, "attn1", patches, x)
        # On a CPU each latent is evaluated alone, so that its result does not depend on its batch, to the bit.
        if len(self._targets) > 1 and not batches_pay(x.device):
            with shared_prefix(unet, 1, patched):
                return patching.evaluate_alone(executor, unet, conds, x, sigma, patched)
        with shared_prefix(unet, len(x), patched):
            return executor(unet, conds, x, sigma, patched)

    def _attention(
        self,
        references: Sequence[Projections],
        normal: Projections | None,
        temperature: float,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        options: Options,
    ) -> Tensor:
        grid = patching.grid(options)
        masks = patching.mask_numbers(q, len(self._targets), options)
        # Each row reads the side branches' row of the same prompt: 0 for the positive, and 1 for the negative.
        prompts = [int(not positive) for positive in patching.positive_rows(q, options)]

        defects = tuple(self._reference_of[mask] for mask in masks)
        used = sorted(set(defects))
        rows_each = len(references[0].keys)
        reference_rows = [used.index(one) * rows_each + prompt for one, prompt in zip(defects, prompts, strict=True)]
        if normal is None:
            normal, normal_rows = Projections(k, v), list(range(len(q)))
        else:
            windows = len(self._windows)
            normal_rows = [
                prompt * windows + self._window_of[mask] for mask, prompt in zip(masks, prompts, strict=True)
            ]
        return inject(
            q,
            self._targets.split(masks, grid, q.device),
            options["n_heads"],
            temperature,
            reference=Projections.joined([references[number] for number in used]),
            reference_rows=tuple(reference_rows),
            defect=self._defects.split(defects, grid, q.device).inside,
            normal=normal,
            normal_rows=tuple(normal_rows),
        )
