"""Attention to mask: turning a word's captured attention into a label."""

from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.filters import threshold_otsu
from torch import Tensor

from ...comfy.capture import Capture
from ...diffusion.cells import latent_cells
from ...diffusion.maps import PAPER_FACTORS, soft_map
from ...errors import InputError
from ...placement.raster import piece_areas

_STRAY = 2  # cells of the finest layer read: one stray cell of attention spreads over no more


def attention_labels(
    capture: Capture,
    grid: Sequence[int],
    coarse: Tensor | None,
    *,
    factors: Collection[int] = PAPER_FACTORS,
    threshold: float = 0,
) -> tuple[Tensor, Tensor]:
    """Return a label and a soft map for each latent that was sampled on `grid`.

    Both have the coarse mask's size or, without one, the picture's.
    """
    present = {layer.factor for layer in capture.layers} & set(factors)
    if not present:
        raise InputError("This model has no attention layer at that resolution. Choose another.")
    if coarse is None:
        coarse = torch.ones(grid[0] * capture.cell, grid[1] * capture.cell, dtype=torch.bool)
    latent_cells(coarse, grid)  # refuses a mask of another shape
    on_latent = soft_map(capture.layers, grid, present)
    soft = F.interpolate(on_latent[:, None], coarse.shape, mode="bilinear")[:, 0]
    pixels_per_cell = coarse.numel() / (grid[0] * grid[1])
    stray = _STRAY * min(present) ** 2 * pixels_per_cell
    return torch.stack([cut(one, coarse, threshold, stray) for one in soft]), soft


def cut(soft: Tensor, coarse: Tensor, threshold: float, stray: float) -> Tensor:
    """Label the pixels of the coarse mask where the map passes the threshold. A threshold of 0 stands for Otsu's.

    Holes under `stray` pixels are filled. Specks that small are dropped, unless the whole label is of such pieces.
    """
    above = soft.numpy() > (threshold or threshold_otsu(soft.numpy().ravel()))
    holes = ndimage.binary_fill_holes(above) & ~above
    pinholes = holes & (piece_areas(holes) < stray)
    label = (above | pinholes) & coarse.numpy()
    areas = piece_areas(label)
    return torch.from_numpy(label & (areas >= min(stray, areas.max() / 4)))
