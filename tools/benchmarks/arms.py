"""The ways of making training defects that the lift benchmark compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from kornia.geometry.transform import get_rotation_matrix2d, warp_affine

from ...core.comparison.recipes import Recipe
from ...core.data.augment import Augmentation
from ...core.data.photos import Box, Photo, is_grey
from ...core.data.sets import DefectSet
from ...core.methods.driftremover import DriftRemover
from ...core.methods.interface import PAPER, Generator, MaskKind, Method, MethodOutput, ModelKind, Request, Setup
from ...core.methods.o2mag import O2MAG
from ...core.methods.paste import Paste
from ...core.pipeline.job import JobSettings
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


def recipe_of(arm: str, budget: Budget) -> Recipe:
    """Perlin noise is nothing like the real defect, so its samples are not checked."""
    return Recipe(arm, method_of(arm, budget), JobSettings(check=arm != "perlin"))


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
