"""Draws the sample defect on good photos as a job does, and checks the results and the time that they took."""

import time
from dataclasses import dataclass

from ..comfy.model import Checkpoint
from ..compositing.cut_paste import SourcePatch
from ..compositing.verdict import LEAST_SCORE, Kept, ReferenceCheck
from ..data import samples, sheet
from ..methods.o2mag import O2MAG
from ..methods.o2mag.config import O2MAGConfig
from ..pipeline.job import Job, JobSettings
from ..pipeline.pipeline import Pipeline, Sample, sample_ids
from ..progress import Progress
from .report import Finding

TRIES = 4
SLOWEST = 120.0
"""The most seconds that an image may take. At that pace, 100 images take over three hours."""


@dataclass(frozen=True)
class Drawn:
    """A job's unchecked `tries`, and the `seconds` that each took once the reference was prepared."""

    job: Job
    tries: list[Sample]
    seconds: float


def draw(checkpoint: Checkpoint, config: O2MAGConfig, progress: Progress) -> Drawn:
    # With its own check on, a job would hide its failures and keep trying, which on a broken model takes long.
    settings = JobSettings(object=samples.OBJECT, check=False)
    job = Job(samples.sample_set(), O2MAG(config), settings, photos_in_turn=True)
    pipeline = Pipeline(job, checkpoint, progress)
    first, *others = sample_ids([samples.NAME], range(TRIES))
    tries = list(pipeline.samples([first]))  # this one also pays for AGO and for the reference's inversion
    began = time.perf_counter()
    tries += pipeline.samples(others)
    return Drawn(job, tries, (time.perf_counter() - began) / len(others))


def check_defect(drawn: Drawn) -> Finding:
    """Pass if the check that a job applies would keep any of the tries."""
    real = drawn.job.references.defects[samples.NAME][0].read()
    check = ReferenceCheck(*real, SourcePatch(*real).contrast)
    goods = [drawn.job.inputs.good[one.good].read() for one in drawn.tries]
    verdicts = [
        check.of_try(good.pixels(), one.photo.pixels(), one.label) for good, one in zip(goods, drawn.tries, strict=True)
    ]
    scores = {
        number: verdict.resemblance.score
        for number, verdict in enumerate(verdicts)
        if isinstance(verdict, Kept) and verdict.resemblance
    }
    detail = f"{len(scores)} of {len(verdicts)} tries passed the check against the real defect, and 1 must."
    if scores:
        detail += f" The best scored {max(scores.values()):.2f}, where {LEAST_SCORE} passes."
    if reasons := sorted({verdict for verdict in verdicts if isinstance(verdict, str)}):
        detail += f" Rejected for: {'; '.join(reasons)}."
    shown = max(scores, key=scores.__getitem__, default=0)
    panels = sheet.panels(real, goods[shown], (drawn.tries[shown].photo, drawn.tries[shown].label))
    del panels["label"]  # which is only the target mask
    return Finding(bool(scores), detail, panels)


def check_speed(drawn: Drawn | None, steps: int) -> Finding:
    if drawn is None:
        return Finding(False, "No image was drawn, so none was timed.")
    detail = f"An image of {steps} steps takes {drawn.seconds:.1f} s, and {SLOWEST:.0f} s are allowed."
    if drawn.seconds > SLOWEST:
        detail += " Use a faster device, or --preset fast, or --method paste."
    return Finding(drawn.seconds <= SLOWEST, detail)
