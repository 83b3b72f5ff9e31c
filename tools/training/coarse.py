"""Draws coarse masks for training, and imitates the errors that guided sampling leaves inside one."""

import torch
import torch.nn.functional as F
from torch import Tensor


def coarse_mask(cells: Tensor) -> Tensor:
    """Return a random coarse mask for a defect's latent cells.

    It is mostly a loose box round the defect, or anywhere if there is no defect. Sometimes it is the defect's own
    cells, dilated by up to two.
    """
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
    """Return what to add to a noisy latent to imitate the overshoot of guidance.

    At high noise, guidance makes a defect too strong, off-colour, and as wide as its box. A model that has never seen
    this takes it for the truth; one that has relies on its prompt instead.

    `change` is what the defect adds to the latent, `cover` is its share of each cell, and `holes` is the coarse mask.
    """

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty_like(sigma).uniform_(low, high)

    def tint(max_std: float) -> Tensor:
        return torch.randn_like(change[..., :1, :1]) * uniform(0, max_std)

    area = cover.sum((2, 3), keepdim=True).clamp(min=1)
    colour = change.sum((2, 3), keepdim=True) / area
    filled = (3 * area / holes.sum((2, 3), keepdim=True) + 0.3).clamp(max=1)
    ragged_holes = F.avg_pool2d(8 * holes + 6 * torch.randn_like(holes), 5, 1, 2)
    blot = holes * torch.sigmoid(ragged_holes * 2 - 11)

    too_strong = change * uniform(-0.3, 2)
    off_colour = cover * tint(0.8)
    too_wide = blot * colour * filled * uniform(0, 1.3)
    tinted_box = holes * tint(0.3)
    excess = too_strong + off_colour + too_wide + tinted_box
    fade = (sigma / uniform(-0.2, 1.8).exp()).clamp(max=1)
    applied = uniform(0, 1) < 0.7
    return excess * fade * applied
