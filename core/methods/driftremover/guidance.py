"""AAR and APO as guides, which move a sampler's latents down an energy before each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ...comfy import reading
from ...comfy.gradient import value_and_gradient
from ...comfy.guides import SamplerState
from ...comfy.prompt import Phrase
from ...diffusion.schedule import Steer, c_in
from .config import DescentConfig
from .equations import energies

Energy = Callable[[Tensor], Tensor]
"""Takes a batch of latents z, and returns the energy of each."""

EnergyAt = Callable[[Tensor, Tensor], Energy]
"""Takes the z and the sigma that a sampling step starts from, and returns the energy to descend before that step."""


@dataclass(frozen=True, eq=False)
class EnergyGuide(ABC):
    descent: DescentConfig

    @abstractmethod
    def energy(self, state: SamplerState) -> EnergyAt:
        """Work out what all steps share, and return the function that gives each step's energy."""

    @property
    def differentiates_unet(self) -> bool:
        return False

    def acts_at(self, progress: float) -> bool:
        return self.descent.acts and self.descent.start <= progress < self.descent.end

    def start(self, state: SamplerState) -> Steer:
        energy_at = self.energy(state)

        def move(x: Tensor, sigma: Tensor, sigma_next: Tensor) -> Tensor:
            z = x * c_in(sigma)
            energy = partial(value_and_gradient, energy_at(z, sigma))
            return energies.descend(energy, z, sigma, sigma_next, self.descent) / c_in(sigma)

        return move


@dataclass(frozen=True, eq=False)
class AttentionRefinement(EnergyGuide):
    """AAR, which gathers the defect token's attention where both it and the good token's pass `mask_threshold`."""

    defect: Phrase
    good: Phrase
    mask_threshold: float

    @property
    def differentiates_unet(self) -> bool:
        return self.descent.acts

    def energy(self, state: SamplerState) -> EnergyAt:
        return partial(self._energy_at, state)

    def _energy_at(self, state: SamplerState, z: Tensor, sigma: Tensor) -> Energy:
        def attention_maps(phrase: Phrase, points: Tensor) -> Tensor:
            return reading.word_maps(state.unet, points / c_in(sigma), sigma, phrase, state.concat)

        good_maps = attention_maps(self.good, z)
        refined = None

        def evaluate(points: Tensor) -> Tensor:
            nonlocal refined
            defect_maps = attention_maps(self.defect, points)
            if refined is None:  # the first evaluation settles the refined masks, which saves a UNet pass
                refined = energies.refined_mask(defect_maps.detach(), good_maps, state.cells, self.mask_threshold)
            return energies.attention_energy(defect_maps, refined)

        return evaluate


@dataclass(frozen=True, eq=False)
class PatternOptimization(EnergyGuide):
    """APO, which pulls patch statistics towards those of `real`: patches of real defects' VAE latents, one to a row."""

    real: Tensor

    @classmethod
    def of(cls, descent: DescentConfig, latents: Tensor, cells: Tensor) -> "PatternOptimization":
        """Take the real patches from within the `cells` of real defects' VAE `latents`."""
        return cls(descent, energies.patches(latents, cells))

    def energy(self, state: SamplerState) -> EnergyAt:
        small_latents = self.real.unflatten(1, (-1, energies.PATCH, energies.PATCH))
        real = energies.Pattern.of(state.unet.process_latent_in(small_latents).flatten(1).to(state.cells.device))
        positions = energies.patch_positions(state.cells)

        def energy_at(_z: Tensor, sigma: Tensor) -> Energy:
            noised = real.noised(sigma)
            return lambda points: energies.pattern_energy(noised, energies.all_patches(points), positions)

        return energy_at
