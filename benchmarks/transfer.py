"""Transfer: how far the colour under a target mask moves from the good surface's to the reference defect's."""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ..dataset.masks import read_mask
from ..dataset.photos import list_photos, read_photo, rgb
from ..host import inversion, prompt, sampling
from ..host.model import Checkpoint
from ..host.progress import Progress
from ..methods.settings import Settings
from ..synthesis.job import Job
from ..synthesis.o2mag import O2mag
from ..synthesis.paste import paste_back
from ..synthesis.reference import Reference


def transfer(made: Tensor, good: Tensor, defect: Tensor) -> float:
    """For three sets of pixels: 0 if `made` has the good mean colour, and 1 if it has the defect's."""
    moved, wanted = made.mean(0) - good.mean(0), defect.mean(0) - good.mean(0)
    return float(moved @ wanted / (wanted @ wanted))


@torch.inference_mode()
def measure(
    checkpoint: Checkpoint, defect: Path, mask: Path, good: Path, job: Job, count: int, settings: Settings
) -> dict[str, float]:
    """Over whole target masks, with no sample rejected. The control is the mean size of a shift either way."""
    reference = rgb(read_photo(defect).pixels)
    label = read_mask(mask, reference.shape[:2])
    model, _, vae = checkpoint
    real = Reference(model, vae, reference, label, focus=True)
    method, photos = O2mag(checkpoint, real, job, settings, Progress(model, 1)), list_photos(good)
    grafted: list[float] = []
    plain: list[float] = []
    for index in range(count):
        photo = rgb(read_photo(photos[index % len(photos)]).pixels)
        target, window = real.target(photo, np.random.default_rng([index, job.seed]), boxed=False)
        pixels, cells = window.crop(photo), window.crop_mask(target)
        generated, untouched, _ = method.draw(pixels, cells, job.seed)
        for scores, drawn in ((grafted, generated), (plain, _control(checkpoint, pixels, cells, job, settings))):
            made = paste_back(photo, target, window, drawn, untouched).pixels
            scores.append(transfer(made[target], photo[target], reference[label]))
    results = {
        "transfer": fmean(grafted),
        "lowest": min(grafted),
        "highest": max(grafted),
        "control": fmean(map(abs, plain)),
    }
    return {name: round(value, 3) for name, value in results.items()}


def _control(checkpoint: Checkpoint, pixels: Tensor, mask: Tensor, job: Job, settings: Settings) -> Tensor:
    """The same start, guidance and sampler with no graft, AGO or DAE, and a prompt that names no defect."""
    model, clip, vae = checkpoint
    progress = Progress(model, 1)
    empty, positive, negative = (prompt.encode(clip, text) for text in ("", job.reference_prompt, settings.negative))
    normal = inversion.invert(model, vae.encode(pixels[None]), empty, settings.steps, progress)
    latent = sampling.redraw(model, normal, mask, positive, negative, guidance=settings.guidance, progress=progress)
    return vae.decode(latent)[0].float().cpu()
