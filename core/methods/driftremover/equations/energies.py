"""DriftRemover's two energies, as we read its prose, and the descent on them. Latents are z, as the UNet sees them."""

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
    return refined if refined.any() else coarse


def attention_energy(defect: Tensor, refined: Tensor) -> Tensor:
    """AAR, Eq. 8. It is low when the defect token's map is 1 in the refined mask and 0 outside it."""

    def mean_over(cells: Tensor) -> Tensor:
        return (defect * cells).sum() / cells.sum().clamp(min=1)

    missing = 1 - mean_over(refined)
    leaked = mean_over(~refined)
    weight = (missing / (missing + leaked).clamp(min=1e-12)).detach()
    return weight * missing + (1 - weight) * leaked


def patches(latents: Tensor, cells: Tensor) -> Tensor:
    """Every 3 x 3 patch within each latent's cells, one to a row."""
    fits = torch.stack([_patch_positions(region) for region in cells[:, None].float()])
    # These slices do what F.unfold does, whose backward pass older versions of PyTorch lack on Apple's GPUs.
    rows, columns = (side - PATCH + 1 for side in latents.shape[2:])
    shifted = [latents[..., top : top + rows, left : left + columns] for top, left in product(range(PATCH), repeat=2)]
    return torch.stack(shifted, 2).flatten(1, 2).flatten(2).mT[fits]


def _patch_positions(region: Tensor) -> Tensor:
    """Flag each position whose patch lies wholly in the region. A region that holds none is grown until it does."""
    while True:
        fits = F.max_pool2d(1 - region, PATCH, 1) == 0
        if fits.any() or not region.any():
            return fits.flatten()
        region = F.max_pool2d(region, 3, 1, 1)


@dataclass(frozen=True)
class Pattern:
    """A Gaussian with a mean and a variance for each element of a patch."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, patches: Tensor) -> "Pattern":
        return cls(patches.mean(0), patches.var(0, correction=0))

    def noised(self, sigma: Tensor) -> "Pattern":
        """The Gaussian that these clean patches would have in the z of that sigma."""
        return Pattern(self.mean * c_in(sigma), (self.variance + sigma**2) * c_in(sigma) ** 2)


def pattern_energy(real: Pattern, patches: Tensor) -> Tensor:
    """APO, Eq. 9 and 10: KL(real, synthetic).

    Fitting the mean uses up one degree of freedom. The real variance stands in for it, so one patch is enough.
    """
    synthetic = Pattern.of(patches)
    variance = synthetic.variance + real.variance / len(patches)
    ratio = (real.variance + (real.mean - synthetic.mean) ** 2) / variance
    return ((variance / real.variance).log() + ratio - 1).sum() / 2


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
    """Eq. 5, repeated. `energy` returns its value and its gradient. No move is larger than the noise that is left."""
    noise_left = sigma * c_in(sigma)
    for _ in range(descent.repeats):
        value, gradient = energy(z)
        if value < descent.threshold:
            break
        move = descent.strength * step_size(sigma, sigma_next) * gradient
        excess = (move.abs().max() / noise_left).clamp(min=1)
        z = z - move / excess
    return z
