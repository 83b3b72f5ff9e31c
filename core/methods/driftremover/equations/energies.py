"""DriftRemover's two energies, as we read its prose, and the descent on them. Latents are z, as the UNet sees them.

Each function takes a whole batch, and gives every latent what it would get alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ....diffusion.schedule import c_in
from ..config import DescentConfig

PATCH = 3


def refined_mask(defect: Tensor, good: Tensor, coarse: Tensor, threshold: float) -> Tensor:
    """Eq. 7: the cells of the coarse mask where both tokens' maps pass the threshold, or all of it if none does."""
    refined = (defect > threshold) & (good > threshold) & coarse
    return torch.where(_any_cell(refined), refined, coarse)


def _any_cell(masks: Tensor) -> Tensor:
    return masks.any(-1, keepdim=True).any(-2, keepdim=True)


def attention_energy(defect: Tensor, refined: Tensor) -> Tensor:
    """AAR, Eq. 8. It is low when the defect token's map is 1 in the refined mask and 0 outside it."""

    def mean_over(cells: Tensor) -> Tensor:
        return (defect * cells).sum((-2, -1)) / cells.sum((-2, -1)).clamp(min=1)

    missing = 1 - mean_over(refined)
    leaked = mean_over(~refined)
    weight = (missing / (missing + leaked).clamp(min=1e-12)).detach()
    return weight * missing + (1 - weight) * leaked


def all_patches(latents: Tensor) -> Tensor:
    """The 3 x 3 patch at every position of each latent, as (latents, positions, elements)."""
    # These slices do what F.unfold does, whose backward pass older versions of PyTorch lack on Apple's GPUs.
    rows, columns = (side - PATCH + 1 for side in latents.shape[2:])
    shifted = [latents[..., top : top + rows, left : left + columns] for top, left in product(range(PATCH), repeat=2)]
    return torch.stack(shifted, 2).flatten(1, 2).flatten(2).mT


def patch_positions(cells: Tensor) -> Tensor:
    """Flag each position whose patch lies wholly in its latent's cells. Cells with none grow until one fits."""
    regions = cells[:, None].float()
    while True:
        fits = F.max_pool2d(1 - regions, PATCH, 1) == 0
        too_small = _any_cell(regions > 0) & ~_any_cell(fits)
        if not too_small.any():
            return fits.flatten(1)
        regions = torch.where(too_small, F.max_pool2d(regions, 3, 1, 1), regions)


def patches(latents: Tensor, cells: Tensor) -> Tensor:
    """Every patch within each latent's cells, one to a row."""
    return all_patches(latents)[patch_positions(cells)]


@dataclass(frozen=True)
class Pattern:
    """A Gaussian with a mean and a variance for each element of a patch."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, patches: Tensor, chosen: Tensor | None = None) -> "Pattern":
        """Fit all of the (..., positions, elements) patches, or those at the `chosen` (..., positions)."""
        if chosen is None:
            return cls(patches.mean(-2), patches.var(-2, correction=0))
        weights = (chosen / chosen.sum(-1, keepdim=True))[..., None]
        mean = (weights * patches).sum(-2)
        return cls(mean, (weights * (patches - mean[..., None, :]) ** 2).sum(-2))

    def noised(self, sigma: Tensor) -> "Pattern":
        """The Gaussian that these clean patches would have in the z of that sigma."""
        return Pattern(self.mean * c_in(sigma), (self.variance + sigma**2) * c_in(sigma) ** 2)


def pattern_energy(real: Pattern, patches: Tensor, chosen: Tensor | None = None) -> Tensor:
    """APO, Eq. 9 and 10: KL(real, synthetic), where the synthetic side is `Pattern.of(patches, chosen)`.

    Fitting the mean uses up one degree of freedom. The real variance stands in for it, so one patch is enough.
    """
    synthetic = Pattern.of(patches, chosen)
    count = patches.shape[-2] if chosen is None else chosen.sum(-1, keepdim=True)
    variance = synthetic.variance + real.variance / count
    ratio = (real.variance + (real.mean - synthetic.mean) ** 2) / variance
    return ((variance / real.variance).log() + ratio - 1).sum(-1) / 2


def step_size(sigma: Tensor, sigma_next: Tensor) -> Tensor:
    """The paper's (1 - alpha) / alpha, where alpha belongs to the sampling step between these sigmas."""
    alpha = (c_in(sigma) / c_in(sigma_next)) ** 2
    return (1 - alpha) / alpha


def descend(
    energy: Callable[[Tensor], tuple[Tensor, Tensor]],
    z: Tensor,
    sigma: Tensor,
    sigma_next: Tensor,
    descent: DescentConfig,
) -> Tensor:
    """Eq. 5, repeated. `energy` returns each latent's value, and their gradient.

    A latent rests once its own energy is under the threshold. No move is larger than the noise that is left.
    """
    noise_left = sigma * c_in(sigma)
    scale = descent.strength * step_size(sigma, sigma_next)
    for _ in range(descent.repeats):
        values, gradient = energy(z)
        moving = values >= descent.threshold
        if not moving.any():
            break
        moves = scale * moving[:, None] * gradient.flatten(1)
        excess = (moves.abs().amax(1, keepdim=True) / noise_left).clamp(min=1)
        z = z - (moves / excess).view_as(z)
    return z
