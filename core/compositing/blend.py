"""Blends a generated window back into its photo, so that only the pixels under the mask change."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.masks import box_of
from ..data.photos import is_grey, rgb
from ..placement.raster import grown, onto, whole
from .focus import Window

_OPAQUE = 0.3  # a change this strong hides the surface's own fine texture
_MAX_FADE = 6.0  # pixels over which a change fades in
_STRAY = 6 / 255  # a model changes this much where it draws nothing


def paste_back(
    photo: Tensor, mask: Tensor, window: Window, generated: Tensor, untouched: Tensor, contrast: float = 0.0
) -> Tensor:
    """Return a copy of the photo with the model's change added inside `mask`, fading in from the mask's edge.

    `untouched` is the window after the VAE alone. Adding the difference from it cancels the VAE's own error and keeps
    detail finer than the window can show. `contrast` is the real defect's, up to which a thin one is made stronger.
    """
    pixels = photo.clone()
    mask = onto(mask[window.box], window.box, whole(mask.shape))  # nothing beyond the window can change
    if not mask.any():
        return pixels
    box = grown(box_of(mask), 1, mask.shape)
    window_mask = window.crop_mask(mask)
    difference = generated - untouched
    difference = difference - _drift(difference, window_mask)
    change, coarse = window.uncrop(torch.cat([difference, untouched], dim=2), box).chunk(2, dim=2)
    original = rgb(photo)[box]
    inside = mask[box]

    drawn_contrast = float(change[inside].abs().amax(1).mean())
    if _STRAY < drawn_contrast < contrast:
        # A line finer than the model can draw comes out as a wide, pale band. Gather that back into the mask.
        gathered_contrast = _total_change(difference, window_mask, window) / int(inside.sum())
        gain = min(gathered_contrast, contrast) / drawn_contrast
        change = change * max(gain, 1)

    # The stronger the change, the more it hides of the photo's texture that is too fine for the window.
    fine_texture = original - coarse
    opacity = (change.abs().amax(2, keepdim=True) / _OPAQUE).clamp(max=1)
    change = change - fine_texture * opacity
    if is_grey(photo):
        change = change.mean(2, keepdim=True)
    change = (original + change).clamp(0, 1) - original
    change = fade(inside, _MAX_FADE)[..., None] * change
    pixels[box][..., :3] += change[..., : photo.shape[2]]
    return pixels


def _total_change(difference: Tensor, window_mask: Tensor, window: Window) -> float:
    """Return the size of the change in and near the mask, summed over the photo's pixels and not the window's."""
    reach = min(window_mask.shape) // 32
    near = ndimage.maximum_filter(window_mask.numpy(), 2 * reach + 1)
    total = float(difference[near].abs().amax(1).sum())
    return total * window.height * window.width / window_mask.numel()


def _drift(difference: Tensor, mask: Tensor) -> Tensor:
    """Return the median colour shift in a ring round the mask, where nothing was meant to change."""
    step = max(1, min(mask.shape) // 64)
    coarse = torch.nn.functional.max_pool2d(mask[None].float(), step, ceil_mode=True)[0] > 0
    distance = torch.from_numpy(ndimage.distance_transform_edt(~coarse.numpy())) / min(coarse.shape)
    in_ring = (distance > 1 / 16) & (distance < 1 / 6)
    shifts = difference[::step, ::step][in_ring]
    return shifts.median(0).values if len(shifts) else torch.zeros(3)


def fade(mask: Tensor, most: float) -> Tensor:
    """Return an opacity that is 0 outside the mask, and rises to 1 over at most `most` pixels inward from its edge.

    Blending with it leaves no seam, and changes nothing outside the mask.
    """
    if mask.all():
        return mask.float()
    depth = torch.from_numpy(np.asarray(ndimage.distance_transform_edt(mask.numpy()), np.float32))
    fade_width = (depth.max() / 4).clamp(1, most)
    return (depth / fade_width).clamp(max=1)
