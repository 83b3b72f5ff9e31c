"""Transfer: how far the colour under a target mask moves from the good surface's to the reference defect's."""

from statistics import fmean

import torch
from torch import Tensor

from ...core.comfy import autoencoder, prompt
from ...core.comfy.model import Checkpoint
from ...core.compositing.check import refine_mask
from ...core.compositing.cutout import ModelInput
from ...core.data.photos import rgb
from ...core.methods.o2mag import O2MAG, inversion, sampler
from ...core.methods.o2mag.config import O2MAGConfig
from ...core.methods.o2mag.generator import O2MAGGenerator, object_prompt
from ...core.pipeline.pipeline import requests_for
from ...core.progress import Progress
from .cases import Case


def transfer(made: Tensor, good: Tensor, defect: Tensor) -> float:
    """Compare three sets of pixels: 0 if `made` has the good mean colour, and 1 if it has the defect's."""
    moved = made.mean(0) - good.mean(0)
    wanted = defect.mean(0) - good.mean(0)
    return float(moved @ wanted / (wanted @ wanted))


@torch.inference_mode()
def measure(checkpoint: Checkpoint, case: Case, count: int, config: O2MAGConfig) -> dict[str, float]:
    """Measure over whole target masks, and reject no sample. The control is the mean size of a shift either way."""
    job = case.job(O2MAG(config))
    generator = O2MAGGenerator(config, job.setup(checkpoint))
    real_photo, real_mask = case.flawed[0].read()
    real = rgb(real_photo.pixels())[real_mask]
    injected: list[float] = []
    controls: list[float] = []
    for plan in case.plans(job, count):
        (request,) = requests_for(plan)
        cutout = generator.cutout(request)
        window = cutout.model_input(request.seed, reference=request.reference)
        (output,) = generator.generate(case.defect, [window])
        control = output._replace(generated=_control(checkpoint, window, case.object, config))
        for scores, result in ((injected, output), (controls, control)):
            made = refine_mask(cutout.good, *cutout.blend(result)).pixels
            scores.append(transfer(rgb(made)[cutout.mask], rgb(cutout.good)[cutout.mask], real))
    results = {
        "transfer": fmean(injected),
        "lowest": min(injected),
        "highest": max(injected),
        "control": fmean(map(abs, controls)),
    }
    return {name: round(value, 3) for name, value in results.items()}


def _control(checkpoint: Checkpoint, window: ModelInput, object: str, config: O2MAGConfig) -> Tensor:
    """The same start, guidance and sampler with no TriAG, AGO or DAE, and a prompt that names no defect."""
    model, clip, vae = checkpoint
    empty, positive, negative = (prompt.encode(clip, text) for text in ("", object_prompt(object), config.negative))
    sigmas = inversion.schedule(model, config.steps)
    normal = inversion.invert(model, vae.encode(window.pixels[None]), empty, sigmas, Progress())
    latent = sampler.redraw(
        model, normal, [window.mask], positive, negative, guidance=config.guidance, progress=Progress()
    )
    return autoencoder.decode(vae, latent)
