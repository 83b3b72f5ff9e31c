"""Putting a generated window back into its photo."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.masks import box_of
from ..data.photos import is_grey, rgb
from ..placement.raster import grown, onto, whole
from .focus import Window

_OPAQUE = 0.3  # a change this strong hides the surface's own fine texture
_MAX_FADE = 6.0
_STRAY = 6 / 255  # a model changes this much where it draws nothing


def paste_back(
    photo: Tensor, mask: Tensor, window: Window, generated: Tensor, untouched: Tensor, contrast: float = 0.0
) -> Tensor:
    """A copy of the photo with what generating changed added inside `mask`, fading in from its edge.

    `untouched` is the window after the VAE alone. Adding the difference from it cancels the VAE's own error and keeps
    detail finer than the window can show. `contrast` is the real defect's, up to which a thin one is made stronger.
    """
    pixels, mask = photo.clone(), onto(mask[window.box], window.box, whole(mask.shape))
    if not mask.any():
        return pixels
    box, cells = grown(box_of(mask), 1, mask.shape), window.crop_mask(mask)
    difference = generated - untouched
    difference = difference - _drift(difference, cells)
    change, coarse = window.uncrop(torch.cat([difference, untouched], dim=2), box).chunk(2, dim=2)
    original, inside = rgb(photo)[box], mask[box]
    if _STRAY < (drawn := float(change[inside].abs().amax(1).mean())) < contrast:
        # A line finer than the model can draw comes out as a wide, pale band. Gather that back into the mask.
        near = ndimage.maximum_filter(cells.numpy(), 2 * (min(cells.shape) // 32) + 1)
        total = float(difference[near].abs().amax(1).sum()) * window.height * window.width / cells.numel()
        change = change * max(min(total / int(inside.sum()), contrast) / drawn, 1)
    change = change - (original - coarse) * (change.abs().amax(2, keepdim=True) / _OPAQUE).clamp(max=1)
    if is_grey(photo):
        change = change.mean(2, keepdim=True)
    change = (original + change).clamp(0, 1) - original
    pixels[box][..., :3] += (fade(inside, _MAX_FADE)[..., None] * change)[..., : photo.shape[2]]
    return pixels


def _drift(difference: Tensor, mask: Tensor) -> Tensor:
    """The colour shift of the surface round the mask, where nothing was meant to change."""
    step = max(1, min(mask.shape) // 64)
    coarse = torch.nn.functional.max_pool2d(mask[None].float(), step, ceil_mode=True)[0] > 0
    distance = torch.from_numpy(ndimage.distance_transform_edt(~coarse.numpy())) / min(coarse.shape)
    ring = difference[::step, ::step][(distance > 1 / 16) & (distance < 1 / 6)]
    return ring.median(0).values if len(ring) else torch.zeros(3)


def fade(mask: Tensor, most: float) -> Tensor:
    """Opacity that rises inward from the mask's edge, so there is no seam and nothing changes outside it."""
    if mask.all():
        return mask.float()
    depth = torch.from_numpy(np.asarray(ndimage.distance_transform_edt(mask.numpy()), np.float32))
    return (depth / (depth.max() / 4).clamp(1, most)).clamp(max=1)
