"""DriftRemover's two energies, as we read its prose, and the descent on them. Latents are z, as the UNet sees them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...o2mag.equations.ddim import spread
from ...settings import DescentConfig

PATCH = 3


def refined_mask(defect: Tensor, good: Tensor, coarse: Tensor, level: float) -> Tensor:
    """Eq. 7: where both tokens' maps pass `level` in the coarse mask, or else all of that mask."""
    refined = (defect > level) & (good > level) & coarse
    return refined if refined.any() else coarse


def attention_energy(defect: Tensor, refined: Tensor) -> Tensor:
    """AAR, Eq. 8 and 9: low when the defect token's map is 1 in the refined mask and 0 outside it."""
    inside, outside = ((defect * cells).sum() / cells.sum().clamp(min=1) for cells in (refined, ~refined))
    weight = ((1 - inside) / (1 - inside + outside).clamp(min=1e-12)).detach()
    return weight * (1 - inside) + (1 - weight) * outside


def patches(latents: Tensor, cells: Tensor) -> Tensor:
    """Every 3 x 3 patch within each latent's cells, one a row. Cells that hold no patch are grown until they do."""
    whole = []
    for region in cells[:, None].float():
        while not (fits := F.max_pool2d(1 - region, PATCH, 1) == 0).any() and region.any():
            region = F.max_pool2d(region, 3, 1, 1)
        whole.append(fits.flatten())
    return F.unfold(latents, PATCH).mT[torch.stack(whole)]


@dataclass(frozen=True)
class Pattern:
    """A Gaussian with a mean and a variance for each element of a patch."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> "Pattern":
        return cls(rows.mean(0), rows.var(0, correction=0))

    def noised(self, sigma: Tensor) -> "Pattern":
        return Pattern(self.mean / spread(sigma), (self.variance + sigma**2) / spread(sigma) ** 2)


def pattern_energy(real: Pattern, rows: Tensor) -> Tensor:
    """APO, Eq. 10: KL(real, synthetic).

    Fitting the mean uses up one degree of freedom. The real variance stands in for it, so one patch is enough.
    """
    made = Pattern.of(rows)
    variance = made.variance + real.variance / len(rows)
    ratio = (real.variance + (real.mean - made.mean) ** 2) / variance
    return ((variance / real.variance).log() + ratio - 1).sum() / 2


def step_size(high: Tensor, low: Tensor) -> Tensor:
    """(1 - a) / a, where a is the alpha of the sampling step from sigma `high` to `low`."""
    return (spread(high) / spread(low)) ** 2 - 1


def descend(
    energy: Callable[[Tensor], tuple[Tensor, Tensor]], z: Tensor, high: Tensor, low: Tensor, descent: DescentConfig
) -> Tensor:
    """Eq. 5, repeated. `energy` gives its value and gradient. No move is larger than the noise that is left."""
    for _ in range(descent.repeats):
        value, gradient = energy(z)
        if value < descent.threshold:
            break
        move = descent.strength * step_size(high, low) * gradient
        z = z - move / (move.abs().max() * spread(high) / high).clamp(min=1)
    return z
