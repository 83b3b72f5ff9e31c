"""One labelled sample from one good photo."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..host.model import Checkpoint
from ..host.progress import Progress
from ..methods.settings import Settings
from .driftremover import DriftRemover
from .job import Job
from .o2mag import O2mag
from .paste import Sample, paste_back
from .reference import Reference

ATTEMPTS = 6
_VISIBLE = 8 / 255  # the least mean change under a label
_FILLED = 0.25  # the least share that must have changed, of where the method says that its defect is


class Synthesizer:
    """Makes samples of one reference defect. Each depends only on the inputs, the job's seed and its own index."""

    def __init__(
        self, checkpoint: Checkpoint, pixels: Tensor, mask: Tensor, good: Iterable[Tensor], job: Job, count: int
    ) -> None:
        """DriftRemover learns from the first few `good` photos. `count` only sizes the progress bar."""
        self._reference = reference = Reference(checkpoint.model, checkpoint.vae, pixels, mask, focus=job.focus)
        self._seed, self._remaining = job.seed, count
        self._progress = progress = Progress(checkpoint.model, 0)
        self._method = (
            O2mag(checkpoint, reference, job, job.settings, progress)
            if isinstance(job.settings, Settings)
            else DriftRemover(checkpoint, reference, good, job, job.settings, progress)
        )
        progress.expect(self._method.preparing_steps + count * self._method.drawing_steps)

    @torch.inference_mode()
    def sample(self, index: int, photo: Tensor) -> Sample:
        """A placement at which no defect shows is dropped, and another is tried."""
        for attempt in range(ATTEMPTS):
            rng = np.random.default_rng([index, attempt, self._seed])
            mask, window = self._reference.target(photo, rng, boxed=self._method.boxed)
            drawing = self._method.draw(window.crop(photo), window.crop_mask(mask), int(rng.integers(2**63)))
            if drawing.label is not None:
                mask = mask & window.uncrop_mask(drawing.label)
            sample = paste_back(photo, mask, window, drawing.generated, drawing.untouched)
            kept = shows_defect(sample, photo, mask)
            self._remaining -= kept
            self._progress.expect(self._method.drawing_steps * max(self._remaining, 0))
            if kept:
                return sample
        raise InputError(
            f"Sample {index} showed no visible defect in {ATTEMPTS} tries, so it was not labelled. "
            "Check that the mask lies on the defect, or use a clearer reference or more steps."
        )


def shows_defect(sample: Sample, photo: Tensor, mask: Tensor) -> bool:
    if sample.label.count_nonzero() < max(_FILLED * int(mask.count_nonzero()), 1):
        return False
    return bool((sample.pixels[sample.label] - photo[sample.label]).abs().amax(1).mean() >= _VISIBLE)
