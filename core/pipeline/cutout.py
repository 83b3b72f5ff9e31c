"""One defect of a sample, on its window's part of the good photo: before the model draws it, and after."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..compositing import check
from ..compositing.blend import MethodOutput, Task, paste_back
from ..compositing.cut_paste import Jitter
from ..compositing.focus import Window
from ..methods.reference import Reference
from ..methods.settings import O2MAGConfig
from ..placement.planner import Plan, Target
from .job import Job

_FAINTEST = 3 / 255


@dataclass(frozen=True, eq=False)
class Cutout:
    """`start` is `good` with the real defect warped in or, without a seeded start, `good` itself."""

    reference: Reference
    window: Window
    good: Tensor
    start: Tensor
    mask: Tensor
    look: Jitter
    task: Task

    @classmethod
    def of(cls, plan: Plan, target: Target, reference: Reference, job: Job) -> "Cutout":
        window = reference.window(target.spot.box, plan.photo.size)
        start = good = plan.photo.pixels(window.box)
        local, mask, look, seeded = window.alone(), target.spot.within(window.box), Jitter(), None
        if isinstance(job.settings, O2MAGConfig) and job.settings.seeded_start:
            look = Jitter.draw(job.settings.variety, np.random.default_rng(target.seed))
            start = reference.patch.warped_into(good, window.box, target.spot, look)
            seeded = local.crop(start)
        task = Task(local.crop(good), local.crop_mask(mask), target.seed, seeded, plan.repeat)
        return cls(reference, window, good, start, mask, look, task)

    def finish(self, drawing: MethodOutput, *, checked: bool) -> check.Labelled | str:
        """The drawing pasted back and labelled, or why it is rejected."""
        local, contrast = self.window.alone(), self.reference.patch.contrast
        mask = self.mask if drawing.label is None else self.mask & local.uncrop_mask(drawing.label)
        generated = drawing.untouched.lerp(drawing.generated, self.look.redrawn)
        wanted = contrast if self.start is self.good else 0  # a seeded start has the real defect's already
        pixels = paste_back(self.start, mask, local, generated, drawing.untouched, wanted)
        if not checked:
            return check.Labelled(pixels, mask) if mask.any() else check.NO_CHANGE
        sample = check.refine_mask(self.good, pixels, mask)
        return (
            check.rejection_reason(self.good, sample, mask, min(max(contrast / 2, _FAINTEST), check.VISIBLE)) or sample
        )
