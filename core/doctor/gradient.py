"""Checks AGO's gradient against finite differences, on the model as it is loaded."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from ..comfy import autoencoder, machine, passes, prompt
from ..comfy.backward import BackwardPasses
from ..comfy.footprint import compute_dtype
from ..comfy.model import Checkpoint, training_sigmas
from ..comfy.prompt import Encoded
from ..data import samples
from ..methods.o2mag import ago, inversion
from ..methods.o2mag.config import O2MAGConfig
from ..methods.o2mag.generator import defect_prompt
from ..progress import Progress
from .report import Finding
from .specimen import defect_window

TOLERANCES = {torch.float32: 0.02, torch.float16: 0.05, torch.bfloat16: 0.15}
"""How far the measured slope may be from the gradient's, by the precision that the UNet computes in."""

_TIMESTEPS = (200, 500, 800)
# Each step is sized to change the loss by this share. Rounding spoils the small ones, and curvature the large ones.
_STEPS = (0.003, 0.01, 0.03, 0.1, 0.3)


def check(checkpoint: Checkpoint, config: O2MAGConfig, progress: Progress) -> Finding:
    model, clip, vae = checkpoint
    inversion.require_text_to_image(model)
    latent = autoencoder.encode(vae, defect_window(checkpoint)[None])
    clean = inversion.model_latent(model, latent).to(model.load_device)
    texts = defect_prompt(samples.OBJECT, samples.NAME), config.negative
    positive, negative = (Encoded.stack([Encoded.of(prompt.encode(clip, text))], 1, clean.device) for text in texts)
    dtype = compute_dtype(model.model)
    progress.expect(len(_TIMESTEPS))
    ratios = []
    with passes.loaded(model, clean.shape) as unet:
        backward = BackwardPasses(model, clean.shape)
        objective = ago.Objective(unet, clean, positive, negative, config.guidance)
        for timestep in _TIMESTEPS:
            noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(timestep))
            sigma = training_sigmas(model)[timestep]
            loss, gradient = backward.run(partial(objective, positive.context, sigma, noise))
            ratios.append(_slope_ratios(objective.at(sigma, noise), positive.context, loss, gradient, dtype))
            progress.step()
        mode = machine.loading_mode(model) + (", and blocks recomputed" if backward.recomputes else "")

    # One step size could agree by chance, so two neighbouring ones must. A gradient of zero gives NaN.
    errors = (torch.tensor(ratios) - 1).abs().nan_to_num(torch.inf, torch.inf).median(0).values.tolist()
    error = min(max(pair) for pair in pairwise(errors))
    return Finding(
        error <= TOLERANCES[dtype],
        f"AGO's gradient is off by {error:.1%} from the slope that finite differences measure along it, "
        f"and {TOLERANCES[dtype]:.0%} is allowed in this precision. It ran with {mode}.",
    )


def _slope_ratios(
    function: Callable[[Tensor], Tensor], point: Tensor, value: Tensor, gradient: Tensor, dtype: torch.dtype
) -> list[float]:
    """For each size of step along the gradient, return the function's central difference over the one predicted."""
    ratios = []
    for share in _STEPS:
        step = share * value * gradient / gradient.square().sum()
        # The UNet rounds its prompt, so the prediction has to be for the step that is really taken.
        above, below = (moved.to(dtype).float() for moved in (point + step, point - step))
        ratios.append(float((function(above) - function(below)) / (gradient * (above - below)).sum()))
    return ratios
