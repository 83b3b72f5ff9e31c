"""Coarse masks for training, and what guided sampling leaves inside one."""

import torch
import torch.nn.functional as F
from torch import Tensor


def coarse_mask(cells: Tensor) -> Tensor:
    """Mostly a loose box round the defect, or anywhere if there is none; sometimes the defect's own cells, or more."""
    if cells.any() and torch.rand(()) < 0.2:
        reach = int(torch.randint(3, ()))
        return F.max_pool2d(cells[None].float(), 2 * reach + 1, 1, reach)[0] > 0
    spots = cells.nonzero().cpu() if cells.any() else torch.randint(len(cells), (2, 2))
    before, after = (torch.rand(2, 2) * torch.rand(()) * 7).long()
    top, left = (spots.amin(0) - before).clamp(min=0).tolist()
    bottom, right = (spots.amax(0) + 1 + after).tolist()
    box = torch.zeros_like(cells)
    box[top:bottom, left:right] = True
    return box


def overshoot(change: Tensor, cover: Tensor, holes: Tensor, sigma: Tensor) -> Tensor:
    """What to add to a noisy latent whose defect is `change`, over a share `cover` of each cell.

    At high noise, guidance makes a defect too strong, off-colour, and as wide as its box. A model that has never seen
    this takes it for the truth; one that has relies on its prompt instead.
    """

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty_like(sigma).uniform_(low, high)

    def tint(spread: float) -> Tensor:
        return torch.randn_like(change[..., :1, :1]) * uniform(0, spread)

    area = cover.sum((2, 3), keepdim=True).clamp(min=1)
    colour = change.sum((2, 3), keepdim=True) / area
    filled = (3 * area / holes.sum((2, 3), keepdim=True) + 0.3).clamp(max=1)
    blot = holes * torch.sigmoid(F.avg_pool2d(8 * holes + 6 * torch.randn_like(holes), 5, 1, 2) * 2 - 11)
    excess = (
        change * uniform(-0.3, 2) + cover * tint(0.8) + blot * colour * filled * uniform(0, 1.3) + holes * tint(0.3)
    )
    return excess * (sigma / uniform(-0.2, 1.8).exp()).clamp(max=1) * (uniform(0, 1) < 0.7)
