"""The ways of making training defects that the lift benchmark compares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ...core.comfy.model import Checkpoint
from ...core.compositing.blend import MethodOutput, Task
from ...core.data.augment import Augmentation
from ...core.data.photos import Photo
from ...core.data.sets import DefectSet
from ...core.errors import InputError
from ...core.methods.reference import Reference
from ...core.methods.settings import DEFAULT, DRIFT, PRESETS, O2MAGConfig
from ...core.pipeline.job import Job
from ...core.pipeline.synthesizer import Method, Sample, Synthesizer
from ...core.placement.shapes import perlin

ARMS = ("real_only", "cut_paste", "perlin", "o2mag", "driftremover", "best")
ABLATION = ("triag", "triag_dae", "triag_ago", "o2mag")
OTHERS = ("seeded", "fast")

Labelled = tuple[str, Photo, torch.Tensor]


@dataclass(frozen=True)
class Budget:
    """`count` is the samples of each type, in every arm."""

    count: int
    ago_steps: int
    token_steps: int


class _Paste:
    """Leaves the seeded start as it is: the real defect, warped, relit for its new surface and feathered."""

    preparing_steps = drawing_steps = 0

    def draw(self, _defect: str, _reference: Reference, tasks: Sequence[Task]) -> list[MethodOutput]:
        return [MethodOutput(task.pixels, task.pixels) for task in tasks]


class _Perlin(_Paste):
    """Coloured Perlin noise at a random opacity, which knows nothing of the real defect's look."""

    def draw(self, _defect: str, _reference: Reference, tasks: Sequence[Task]) -> list[MethodOutput]:
        return [self._one(task, np.random.default_rng(task.seed)) for task in tasks]

    def _one(self, task: Task, rng: np.random.Generator) -> MethodOutput:
        noise = perlin(max(task.mask.shape), 2 ** int(rng.integers(2, 6)), rng)[: len(task.mask), : task.mask.shape[1]]
        colours = torch.from_numpy(rng.random((2, 3))).float()
        texture = colours[0].lerp(colours[1], torch.from_numpy(noise + 0.5).clamp(0, 1)[..., None])
        return MethodOutput(task.pixels.lerp(texture, rng.uniform(0.2, 1) * task.mask[..., None]), task.pixels)


def recipe(arm: str, thing: str, budget: Budget) -> tuple[Job, Method | None]:
    paper = replace(DEFAULT, ago_steps=budget.ago_steps)
    if arm in ("real_only", "cut_paste", "perlin"):
        settings = O2MAGConfig(seeded_start=float(arm == "cut_paste"))
        return Job(thing, settings=settings, check=False), _Perlin() if arm == "perlin" else _Paste()
    if arm == "driftremover":
        return Job(thing, settings=replace(DRIFT, tokens=replace(DRIFT.tokens, steps=budget.token_steps))), None
    no_dae = replace(paper, temperature=1.0, boost=1.0)
    chosen = {
        "o2mag": paper,
        "triag": replace(no_dae, ago_steps=0),
        "triag_dae": replace(paper, ago_steps=0),
        "triag_ago": no_dae,
        "seeded": replace(PRESETS["seeded"], ago_steps=budget.ago_steps),
        "fast": PRESETS["fast"],
        "best": PRESETS["blended"],
    }
    return Job(thing, settings=chosen[arm]), None


def generated(checkpoint: Checkpoint, inputs: DefectSet, job: Job, method: Method | None, count: int) -> list[Labelled]:
    wanted = [(defect, index) for index in range(count) for defect in inputs.defects]
    made: list[Sample] = []
    try:
        made.extend(Synthesizer(checkpoint, inputs, job, range(len(inputs.good)), method).samples(wanted))
    except InputError as error:  # an arm that cannot draw a type is scored without it
        if not made:
            raise
        print(error, flush=True)
    return [(one.defect, one.photo, one.label) for one in sorted(made, key=lambda one: (one.index, one.defect))]


def augmented(inputs: DefectSet, count: int) -> list[Labelled]:
    """The references as they are, and then flipped, shifted and rotated."""
    moves, rng, samples = Augmentation(True, True, 0.1, 180), np.random.default_rng(0), []
    for defect, (real, *_) in inputs.defects.items():
        photo, mask = real.read()
        found = [(defect, photo, mask)]
        while len(found) < count:
            # What a move mirrors into the frame may show the defect too, so its label is moved as a photo is.
            move = moves.draw(rng)
            label = move.photo(Photo.of(mask[..., None].float())).pixels()[..., 0] > 0.5
            found += [(defect, move.photo(photo), label)] * bool(label.any())
        samples += found
    return samples
