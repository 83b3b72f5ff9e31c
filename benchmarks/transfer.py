"""Transfer: how far the colour under a target mask moves from the good surface's to the reference defect's."""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ..dataset.masks import read_mask
from ..dataset.photos import list_photos, read_photo, rgb
from ..host import inversion, prompt, sampling
from ..host.model import Checkpoint, cell_side, window_side
from ..host.progress import Progress
from ..synthesis.focus import window_for, zoom_for
from ..synthesis.job import Job
from ..synthesis.o2mag import O2mag
from ..synthesis.part import PartFinder
from ..synthesis.paste import paste_back
from ..synthesis.place import place


def transfer(made: Tensor, good: Tensor, defect: Tensor) -> float:
    """For three sets of pixels: 0 if `made` has the good mean colour, and 1 if it has the defect's."""
    moved, wanted = made.mean(0) - good.mean(0), defect.mean(0) - good.mean(0)
    return float(moved @ wanted / (wanted @ wanted))


@torch.inference_mode()
def measure(checkpoint: Checkpoint, defect: Path, mask: Path, good: Path, job: Job, count: int) -> dict[str, float]:
    """Over whole target masks, with no sample rejected. The control is the mean size of a shift either way."""
    reference = rgb(read_photo(defect).pixels)
    label = read_mask(mask, reference.shape[:2])
    model, _, vae = checkpoint
    zoom = zoom_for(label, window_side(model, vae), cell_side(vae))
    window = window_for(label, zoom)
    method = O2mag(checkpoint, window.crop(reference), window.crop_mask(label), job, Progress(model, 1))
    finder, photos = PartFinder(reference, label), list_photos(good)
    grafted: list[float] = []
    plain: list[float] = []
    for index in range(count):
        photo = rgb(read_photo(photos[index % len(photos)]).pixels)
        target = place(label, finder.regions(photo), photo.shape[:2], np.random.default_rng([index, job.seed]))
        window = window_for(target, zoom)
        pixels, cells = window.crop(photo), window.crop_mask(target)
        generated, untouched = method.draw(pixels, cells)
        for scores, drawn in ((grafted, generated), (plain, _control(checkpoint, pixels, cells, job))):
            made = paste_back(photo, target, window, drawn, untouched).pixels
            scores.append(transfer(made[target], photo[target], reference[label]))
    results = {
        "transfer": fmean(grafted),
        "lowest": min(grafted),
        "highest": max(grafted),
        "control": fmean(map(abs, plain)),
    }
    return {name: round(value, 3) for name, value in results.items()}


def _control(checkpoint: Checkpoint, pixels: Tensor, mask: Tensor, job: Job) -> Tensor:
    """The same start, guidance and sampler with no graft, AGO or DAE, and a prompt that names no defect."""
    model, clip, vae = checkpoint
    settings, progress = job.settings, Progress(model, 1)
    empty, positive, negative = (prompt.encode(clip, text) for text in ("", job.reference_prompt, settings.negative))
    normal = inversion.invert(model, vae.encode(pixels[None]), empty, settings.steps, progress)
    latent = sampling.redraw(model, normal, mask, positive, negative, guidance=settings.guidance, progress=progress)
    return vae.decode(latent)[0].float().cpu()
