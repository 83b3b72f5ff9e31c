"""Blends a generated window back into its photo, so that only the pixels under the mask change."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.masks import box_of
from ..data.photos import is_grey, rgb
from ..placement.raster import beside, dilated, grown, onto, whole
from .focus import Window

_OPAQUE = 0.3  # a change this strong hides the surface's own fine texture
_MAX_FADE = 6.0  # pixels over which a change fades in
_STRAY = 6 / 255  # a model changes this much where it draws nothing
_ONE_SIGN = 0.8  # a change has one sign if its sum is this share of the sum of its magnitudes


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

    change = change + _smeared_away(change[inside], difference, window_mask, window, contrast)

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


def _smeared_away(drawn: Tensor, difference: Tensor, window_mask: Tensor, window: Window, contrast: float) -> Tensor:
    """Return the colour that a thin line lacks because the model drew it as a wide, pale band.

    `drawn` is the (pixels, 3) change under the mask. Only a band that has one sign, in the mask and beside it, counts.
    Redrawn texture has both signs, so it is not made stronger.
    """
    shift = drawn.mean(0)
    channel = int(shift.abs().argmax())
    shift_size = float(shift[channel].abs())
    if not _STRAY < shift_size < contrast:
        return torch.zeros(3)
    reach = min(window_mask.shape) // 32
    near = ndimage.maximum_filter(window_mask.numpy(), 2 * reach + 1)
    band = difference[near][:, channel]
    if band.sum().abs() < _ONE_SIGN * band.abs().sum():
        return torch.zeros(3)
    pixel_area = window.height * window.width / window_mask.numel()
    gathered = float(band.sum()) * pixel_area / len(drawn)
    gain = min(gathered / float(shift[channel]), contrast / shift_size)
    return shift * max(gain - 1, 0)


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
    inside = mask.numpy()
    if most <= 2 and not dilated(~inside, 2 * math.ceil(4 * most) - 1).all():
        # The mask is deep enough for the whole fade, and only the two outermost rings of pixels lie within that.
        depth = np.full(inside.shape, most, np.float32)
        depth[dilated(~inside, 3)] = math.sqrt(2)
        depth[beside(~inside)] = 1
        return torch.from_numpy(np.minimum(depth / np.float32(most), 1) * inside)
    depth = ndimage.distance_transform_edt(inside).astype(np.float32)
    return torch.from_numpy(np.minimum(depth / (depth.max() / 4).clip(1, most), 1))
