"""AAR and APO as guides, which move a sampler's latent down an energy before each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ...comfy import reading
from ...comfy.gradient import value_and_gradient
from ...comfy.guides import SamplerState
from ...comfy.prompt import Phrase
from ...diffusion.schedule import c_in
from .config import DescentConfig
from .equations import energies

Energy = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class EnergyGuide(ABC):
    descent: DescentConfig

    @abstractmethod
    def energy(self, state: SamplerState, z: Tensor, sigma: Tensor) -> Energy:
        """The energy to descend before the sampling step that starts from `z`."""

    @property
    def differentiates_unet(self) -> bool:
        return False

    def acts_at(self, progress: float) -> bool:
        return self.descent.strength > 0 and self.descent.start <= progress < self.descent.end

    def move(self, state: SamplerState, x: Tensor, sigma: Tensor, sigma_next: Tensor) -> Tensor:
        z = x * c_in(sigma)
        energy = partial(value_and_gradient, self.energy(state, z, sigma))
        return energies.descend(energy, z, sigma, sigma_next, self.descent) / c_in(sigma)


@dataclass(frozen=True, eq=False)
class AttentionRefinement(EnergyGuide):
    """AAR, which gathers the defect token's attention where both it and the good token's pass `mask_threshold`."""

    defect: Phrase
    good: Phrase
    mask_threshold: float

    @property
    def differentiates_unet(self) -> bool:
        return self.descent.strength > 0

    def energy(self, state: SamplerState, z: Tensor, sigma: Tensor) -> Energy:
        def attention_map(phrase: Phrase, point: Tensor) -> Tensor:
            return reading.word_map(state.unet, point / c_in(sigma), sigma, phrase, state.concat)

        good_map = attention_map(self.good, z)
        refined = None

        def evaluate(point: Tensor) -> Tensor:
            nonlocal refined
            defect_map = attention_map(self.defect, point)
            if refined is None:  # the first evaluation settles the refined mask, which saves a UNet pass
                refined = energies.refined_mask(defect_map.detach(), good_map, state.cells, self.mask_threshold)
            return energies.attention_energy(defect_map, refined)

        return evaluate


@dataclass(frozen=True, eq=False)
class PatternOptimization(EnergyGuide):
    """APO, which pulls patch statistics towards those within the `cells` of real defects' VAE `latents`."""

    latents: Tensor
    cells: Tensor

    def energy(self, state: SamplerState, z: Tensor, sigma: Tensor) -> Energy:
        real_patches = energies.patches(state.unet.process_latent_in(self.latents), self.cells)
        real = energies.Pattern.of(real_patches.to(z)).noised(sigma)

        def evaluate(point: Tensor) -> Tensor:
            return energies.pattern_energy(real, energies.patches(point, state.cells[None]))

        return evaluate
