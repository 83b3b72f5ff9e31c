"""The ways of making training defects that the lift benchmark compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from kornia.geometry.transform import get_rotation_matrix2d, warp_affine

from ...core.comfy.model import Checkpoint
from ...core.data.augment import Augmentation
from ...core.data.photos import Box, Photo, is_grey
from ...core.data.real_defects import real_images
from ...core.data.sets import DefectSet
from ...core.data.writer import Export
from ...core.methods.driftremover import DriftRemover
from ...core.methods.interface import PAPER, Generator, MaskKind, Method, MethodOutput, ModelKind, Request, Setup
from ...core.methods.o2mag import O2MAG
from ...core.methods.paste import Paste
from ...core.pipeline.job import Job, JobSettings
from ...core.pipeline.pipeline import Pipeline, sample_ids
from ...core.pipeline.tally import Tally
from ...core.placement.shapes import perlin
from ...core.settings import Settings

ARMS = ("real_only", "copy_paste", "perlin", "o2mag", "driftremover", "best")
ABLATION = ("triag", "triag_dae", "triag_ago", "o2mag")
OTHERS = ("seeded", "fast", "blended")

Labelled = tuple[str, Photo, torch.Tensor]
"""A defect's type, its photo and its label."""


@dataclass(frozen=True)
class Budget:
    """What every arm may spend. `count` is the number of samples of each type."""

    count: int
    ago_steps: int
    token_steps: int


class PerlinNoise(Method[Settings]):
    """A baseline that knows nothing of the real defect's appearance."""

    name = "perlin"
    title = "Perlin"
    summary = "fills the target mask with coloured Perlin noise, at a random opacity"
    model = ModelKind.NONE
    mask = MaskKind.OUTLINE
    algorithm = 1
    presets = {PAPER: Settings()}

    def start(self, setup: Setup) -> Generator:
        return _PerlinGenerator()


class _PerlinGenerator(Generator):
    def region(self, request: Request) -> Box:
        return request.target.box

    def draw(self, requests: Sequence[Request]) -> list[MethodOutput]:
        return [self._fill(request) for request in requests]

    def _fill(self, request: Request) -> MethodOutput:
        rng = np.random.default_rng(request.seed)
        mask = request.target.mask
        pixels = request.photo.pixels(request.target.box)
        height, width, channels = pixels.shape
        noise = perlin(max(height, width), 2 ** int(rng.integers(0, 4)), rng)[:height, :width]
        colours = torch.from_numpy(rng.random((2, 1 if is_grey(pixels) else channels))).float()
        texture = colours[0].lerp(colours[1], torch.from_numpy(noise + 0.5).clamp(0, 1)[..., None])
        opacity = rng.uniform(0.2, 1) * mask[..., None]
        return MethodOutput(request.target.box, pixels.lerp(texture, opacity), mask, contrast=0.0)


def method_of(arm: str, budget: Budget) -> Method[Any]:
    """The method of any arm that goes through the pipeline."""
    paper = O2MAG.preset(PAPER).changed(ago_steps=budget.ago_steps)
    without_dae = paper.changed(temperature=1.0, boost=1.0)
    return {
        "perlin": PerlinNoise.preset(PAPER),
        "driftremover": DriftRemover.preset(PAPER).changed(token_steps=budget.token_steps),
        "o2mag": paper,
        "triag": without_dae.changed(ago_steps=0),
        "triag_dae": paper.changed(ago_steps=0),
        "triag_ago": without_dae,
        "seeded": O2MAG.preset("seeded").changed(ago_steps=budget.ago_steps),
        "fast": O2MAG.preset("fast"),
        "blended": O2MAG.preset("blended"),
        "best": Paste.preset(PAPER),
    }[arm]


def job_of(arm: str, inputs: DefectSet, budget: Budget) -> Job:
    """Perlin noise is nothing like the real defect, so its samples are not checked."""
    return Job(inputs, method_of(arm, budget), JobSettings(check=arm != "perlin"))


def generated(job: Job, checkpoint: Checkpoint | None, count: int) -> list[Labelled]:
    """Make `count` samples of each type. An arm that cannot draw some of them is scored without those."""
    pipeline = Pipeline(job, checkpoint)
    wanted = sample_ids(job.inputs.defects, range(count))
    tally = Tally()
    pipeline.prepare(wanted)
    samples = list(pipeline.run(wanted, tally))
    if tally.made < tally.wanted:
        print(f"{job.method.name} made only {tally.made} of {tally.wanted} samples: {dict(tally.rejected)}", flush=True)
    samples.sort(key=lambda sample: (sample.index, sample.defect))
    return [(sample.defect, sample.photo, sample.label) for sample in samples]


def real_defects(inputs: DefectSet, count: int) -> list[Labelled]:
    """The real images that a default export holds beside `count` samples of each type."""
    images = real_images(inputs, dict.fromkeys(inputs.defects, count), Export().real_share)
    return [(next(iter(image.labels)), image.photo, image.label) for image in images]


def augmented(inputs: DefectSet, count: int) -> list[Labelled]:
    """The `real_only` arm: each type's reference as it is, and then flipped, shifted and rotated."""
    augmentation = Augmentation(flip_horizontal=True, flip_vertical=True, shift=0.1, rotate=180)
    rng = np.random.default_rng(0)
    samples = []
    for defect, (real, *_) in inputs.defects.items():
        photo, mask = real.read()
        of_type = [(defect, photo, mask)]
        while len(of_type) < count:
            # What a move mirrors into the frame may show the defect too, so its label is moved as a photo is.
            move = augmentation.draw(rng)
            label = move.photo(Photo.of(mask[..., None].float())).pixels()[..., 0] > 0.5
            if label.any():
                of_type.append((defect, move.photo(photo), label))
        samples += of_type
    return samples


def copy_pasted(inputs: DefectSet, count: int) -> list[Labelled]:
    """The `copy_paste` arm, as a user's own script would do it: each reference turned, scaled and pasted anywhere."""
    rng = np.random.default_rng(0)
    samples = []
    for defect, (real, *_) in inputs.defects.items():
        photo, mask = real.read()
        layers = torch.cat([photo.pixels(), mask[..., None]], dim=2).permute(2, 0, 1)[None]
        centre = mask.nonzero().float().mean(0).flip(0)
        of_type: list[Labelled] = []
        while len(of_type) < count:
            good = inputs.good[len(of_type) % len(inputs.good)].read()
            degrees = torch.tensor([rng.uniform(-180, 180)])
            scale = torch.full((1, 2), rng.uniform(0.5, 1.5))
            matrix = get_rotation_matrix2d(centre[None], degrees, scale)
            matrix[0, :, 2] += torch.from_numpy(rng.random(2) * good.size[::-1]).float() - centre
            warped = warp_affine(layers, matrix, good.size)[0].permute(1, 2, 0)
            label = warped[..., -1] > 0.5
            if label.any():
                pixels = torch.where(label[..., None], warped[..., :-1], good.pixels())
                of_type.append((defect, Photo.of(pixels), label))
        samples += of_type
    return samples
