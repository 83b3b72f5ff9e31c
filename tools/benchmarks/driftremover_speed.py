"""DriftRemover's rows of the speed benchmark: the time of a sample, and of a step of token learning."""

from collections.abc import Callable

import torch

from ...core.comfy import prompt
from ...core.comfy.inpainting import MaskedLatents
from ...core.comfy.model import Checkpoint
from ...core.data.masks import bounding_box
from ...core.data.sets import DefectSet
from ...core.methods.driftremover import DriftRemover, textual_inversion
from ...core.methods.driftremover.config import DriftRemoverConfig
from ...core.methods.windowed import Reference
from ...core.pipeline.job import Job, JobSettings
from ...core.pipeline.pipeline import requests_for
from ...core.placement.plans import Try
from ...core.progress import Progress

Timer = Callable[[Callable[[], object]], float]
"""Does some work and returns its seconds, once the device has finished."""

_PAPER = DriftRemoverConfig()


def sample_seconds(checkpoint: Checkpoint, inputs: DefectSet, count: int, timed: Timer) -> float:
    """Time the drawing of one of `count` samples with the paper's settings, from cutting its window to blending it.

    Words stand in for the tokens, which costs the same. Random weights attend nowhere, so a job would reject every
    sample, and the generator is called directly. On a GPU, a first round of other samples warms up.
    """
    job = Job(inputs, DriftRemover(_PAPER.changed(token_steps=0)), JobSettings(focus=False), photos_in_turn=True)
    generator = job.method.start(job.setup(checkpoint))
    defect = next(iter(inputs.defects))
    generator.prepare(defect, 0)
    planner = job.planner()
    requests = [request for index in range(2 * count) for request in requests_for(planner.plan(Try(defect, index)))]
    if torch.cuda.is_available():
        generator.draw(requests[:count])
    return timed(lambda: generator.draw(requests[count:])) / count


def token_step_seconds(checkpoint: Checkpoint, inputs: DefectSet, steps: int, timed: Timer) -> float:
    """Time one step of four pictures, as the difference between a longer run and a shorter."""
    model, clip, vae = checkpoint
    defect, (real, *_) = next(iter(inputs.defects.items()))
    reference = Reference(model, vae, *real.read(), focus=False)
    pictures = MaskedLatents.encode(vae, reference.pixels[None], bounding_box(reference.mask)[None])
    start = prompt.word_vectors(clip, defect)

    def run(count: int) -> float:
        config = _PAPER.tokens.changed(steps=count)
        return timed(
            lambda: textual_inversion.fitted(model, clip, pictures, start, config=config, seed=0, progress=Progress())
        )

    if torch.cuda.is_available():
        run(steps)
    return (run(2 * steps) - run(steps)) / steps
