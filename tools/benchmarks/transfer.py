"""Transfer: how far the colour under a target mask moves from the good surface's to the reference defect's."""

from statistics import fmean

import torch
from torch import Tensor

from ...core.comfy import prompt, sampling
from ...core.comfy.model import Checkpoint
from ...core.comfy.progress import Progress
from ...core.compositing.blend import Task, paste_back
from ...core.compositing.check import refine_mask
from ...core.data.photos import rgb
from ...core.methods.o2mag import inversion
from ...core.methods.o2mag.generator import O2mag
from ...core.methods.reference import Reference
from ...core.methods.settings import O2MAGConfig
from ...core.pipeline.job import Job
from ...core.placement.planner import Key, Planner
from .cases import Case


def transfer(made: Tensor, good: Tensor, defect: Tensor) -> float:
    """For three sets of pixels: 0 if `made` has the good mean colour, and 1 if it has the defect's."""
    moved, wanted = made.mean(0) - good.mean(0), defect.mean(0) - good.mean(0)
    return float(moved @ wanted / (wanted @ wanted))


@torch.inference_mode()
def measure(checkpoint: Checkpoint, case: Case, count: int, settings: O2MAGConfig) -> dict[str, float]:
    """Over whole target masks, with no sample rejected. The control is the mean size of a shift either way."""
    (model, _, vae), job = checkpoint, Job(case.object, settings=settings)
    flawed, label = case.flawed[0].read()
    reference, real = Reference(model, vae, flawed, label, focus=True), rgb(flawed.pixels())[label]
    method, planner = O2mag(checkpoint, [case.defect], job, Progress(model, 1)), Planner(case.inputs, job)
    grafted: list[float] = []
    plain: list[float] = []
    for index in range(count):
        plan = planner.plan(Key(case.defect, index))
        photo, target, spot = rgb(plan.photo.pixels()), plan.mask(), plan.targets[0].spot
        task, window = reference.task(plan.photo, spot, 0), reference.window(spot.box, plan.photo.size)
        ((generated, untouched, _),) = method.draw(case.defect, reference, [task])
        for scores, drawn in ((grafted, generated), (plain, _control(checkpoint, task, job, settings))):
            made = refine_mask(photo, paste_back(photo, target, window, drawn, untouched), target).pixels
            scores.append(transfer(made[target], photo[target], real))
    results = {
        "transfer": fmean(grafted),
        "lowest": min(grafted),
        "highest": max(grafted),
        "control": fmean(map(abs, plain)),
    }
    return {name: round(value, 3) for name, value in results.items()}


def _control(checkpoint: Checkpoint, task: Task, job: Job, settings: O2MAGConfig) -> Tensor:
    """The same start, guidance and sampler with no graft, AGO or DAE, and a prompt that names no defect."""
    model, clip, vae = checkpoint
    progress = Progress(model, 1)
    empty, positive, negative = (prompt.encode(clip, text) for text in ("", job.prompt(), settings.negative))
    normal = inversion.invert(
        model, vae.encode(task.pixels[None]), empty, inversion.schedule(model, settings.steps), progress
    )
    latent = sampling.redraw(
        model, normal, [task.mask], positive, negative, guidance=settings.guidance, progress=progress
    )
    return sampling.decode(vae, latent)
