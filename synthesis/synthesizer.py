"""One labelled sample from one good photo."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..host.model import Checkpoint, cell_side, window_side
from ..host.progress import Progress
from .focus import window_for, zoom_for
from .job import Job
from .o2mag import O2mag
from .part import PartFinder
from .paste import Sample, paste_back
from .place import place

ATTEMPTS = 6
_VISIBLE = 8 / 255  # the least mean change under a label
_FILLED = 0.25  # the least share of the target mask that must have changed
_MOST_OF_A_PHOTO = 0.8


class Synthesizer:
    """Makes samples of one reference defect. Each depends only on the inputs, the job's seed and its own index."""

    def __init__(self, checkpoint: Checkpoint, pixels: Tensor, mask: Tensor, job: Job, count: int) -> None:
        """`count` only sizes the progress bar."""
        if mask.float().mean() > _MOST_OF_A_PHOTO:
            raise InputError("The defect's mask covers nearly the whole photo. Invert it: white must mark the defect.")
        model, _, vae = checkpoint
        self.zoom = zoom_for(mask, window_side(model, vae), cell_side(vae), focus=job.focus)
        self._mask, self._job, self._remaining = mask, job, count
        self._finder = PartFinder(pixels, mask)
        self._progress = Progress(model, job.settings.ago_steps + job.settings.steps * (1 + 2 * count))
        window = window_for(mask, self.zoom)
        self._method = O2mag(checkpoint, window.crop(pixels), window.crop_mask(mask), job, self._progress)

    @torch.inference_mode()
    def sample(self, index: int, photo: Tensor) -> Sample:
        """A placement at which no defect shows is dropped, and another is tried."""
        regions = self._finder.regions(photo)
        for attempt in range(ATTEMPTS):
            rng = np.random.default_rng([index, attempt, self._job.seed])
            mask = place(self._mask, regions, photo.shape[:2], rng)
            window = window_for(mask, self.zoom)
            sample = paste_back(photo, mask, window, *self._method.draw(window.crop(photo), window.crop_mask(mask)))
            kept = shows_defect(sample, photo, mask)
            self._remaining -= kept
            self._progress.expect(2 * self._job.settings.steps * max(self._remaining, 0))
            if kept:
                return sample
        raise InputError(
            f"Sample {index} showed no visible defect in {ATTEMPTS} tries, so it was not labelled. "
            "Check that the mask lies on the defect, or use a clearer reference or more steps."
        )


def shows_defect(sample: Sample, photo: Tensor, mask: Tensor) -> bool:
    if sample.label.count_nonzero() < _FILLED * mask.count_nonzero():
        return False
    return bool((sample.pixels[sample.label] - photo[sample.label]).abs().amax(1).mean() >= _VISIBLE)
