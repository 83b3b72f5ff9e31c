"""AAR and APO: guides that move a sampler's latent down an energy before each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ...comfy import passes, reading
from ...comfy.gradient import value_and_gradient
from ...comfy.model import progress_at
from ...comfy.prompt import Phrase
from ...errors import InputError
from ..o2mag.equations import ddim
from ..settings import DescentConfig
from .equations import energies

Energy = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Scene:
    """What a sampler tells its guides: the model, the coarse mask's cells, and an inpainting model's extra input."""

    unet: BaseModel
    cells: Tensor
    concat: Tensor | None


@dataclass(frozen=True, eq=False)
class AttentionRefinement:
    descent: DescentConfig
    defect: Phrase
    good: Phrase
    level: float

    def energy(self, scene: Scene, z: Tensor, sigma: Tensor) -> Energy:
        """The energy for the step that starts from `z`. Its first evaluation also settles the refined mask."""

        def attention(phrase: Phrase, point: Tensor) -> Tensor:
            return reading.word_map(scene.unet, point * ddim.spread(sigma), sigma, phrase, scene.concat)

        good, refined = attention(self.good, z), None

        def evaluate(point: Tensor) -> Tensor:
            nonlocal refined
            defect = attention(self.defect, point)
            if refined is None:
                refined = energies.refined_mask(defect.detach(), good, scene.cells, self.level)
            return energies.attention_energy(defect, refined)

        return evaluate


@dataclass(frozen=True, eq=False)
class PatternOptimization:
    """`latents` are VAE latents of real defects, and `cells` their regions."""

    descent: DescentConfig
    latents: Tensor
    cells: Tensor

    def energy(self, scene: Scene, z: Tensor, sigma: Tensor) -> Energy:
        rows = energies.patches(scene.unet.process_latent_in(self.latents), self.cells)
        real = energies.Pattern.of(rows.to(z)).noised(sigma)
        return lambda point: energies.pattern_energy(real, energies.patches(point, scene.cells[None]))


Guide = AttentionRefinement | PatternOptimization


def stacked(guides: Sequence[Guide], guide: Guide) -> tuple[Guide, ...]:
    if guide.descent.start > guide.descent.end:
        raise InputError("The range's start lies after its end. Swap them.")
    return (*guides, guide)


def steering(guider: Any, guides: Sequence[Guide], scene: Scene, shape: torch.Size) -> ddim.Steer:
    """For use inside a sampler, whose model is already loaded. Each latent of a batch is guided on its own."""
    guides = [guide for guide in guides if guide.descent.strength]
    if any(isinstance(guide, AttentionRefinement) for guide in guides):
        passes.make_room(guider.model_patcher, shape, backward=True, others=guider.loaded_models)

    def guided(guide: Guide, high: Tensor, low: Tensor, x: Tensor) -> Tensor:
        z = x / ddim.spread(high)
        energy = partial(value_and_gradient, guide.energy(scene, z, high))
        return energies.descend(energy, z, high, low, guide.descent) * ddim.spread(high)

    def steer(x: Tensor, high: Tensor, low: Tensor) -> Tensor:
        for guide in guides:
            if guide.descent.start <= progress_at(scene.unet, high[None]) < guide.descent.end:
                x = torch.cat([guided(guide, high, low, row) for row in x.split(1)])
        return x

    return steer
