"""Putting a generated window back into its photo, and labelling what that changed."""

from typing import NamedTuple

import torch
from scipy import ndimage
from torch import Tensor

from ..dataset.photos import is_grey, rgb
from .focus import Window, resize

_NOTICEABLE = (4 / 255, 12 / 255)  # a label's edge lies at a fifth of the peak change, within these bounds
_OPAQUE = 0.3  # a change this strong hides the surface's own fine texture
_MAX_FADE = 6.0


class Drawing(NamedTuple):
    """A generated window, the same window after the VAE alone, and the method's own label if it makes one."""

    generated: Tensor
    untouched: Tensor
    label: Tensor | None = None


class Sample(NamedTuple):
    """A photo that differs from its original only inside `label`."""

    pixels: Tensor
    label: Tensor


def paste_back(photo: Tensor, mask: Tensor, window: Window, generated: Tensor, untouched: Tensor) -> Sample:
    """Add to the photo, inside `mask`, what generating changed.

    `untouched` is the window after the VAE alone. Adding the difference from it cancels the VAE's own error and keeps
    detail finer than the window can show.
    """
    if not mask.any():
        return Sample(photo.clone(), mask)
    in_photo, in_box = window.overlap()

    def full_size(pixels: Tensor) -> Tensor:
        return resize(pixels, (window.height, window.width))[in_box]

    original = rgb(photo)[in_photo]
    difference = generated - untouched
    change = full_size(difference - _drift(difference, window.crop_mask(mask)))
    detail = original - full_size(untouched)
    change = change - detail * (change.abs().amax(2, keepdim=True) / _OPAQUE).clamp(max=1)
    if is_grey(photo):
        change = change.mean(2, keepdim=True)
    change = (original + change).clamp(0, 1) - original

    changed = visibly_changed(change, mask[in_photo])
    pixels, label = photo.clone(), torch.zeros_like(mask)
    label[in_photo] = changed
    pixels[in_photo][..., :3] += (_fade(changed)[..., None] * change)[..., : photo.shape[2]]
    return Sample(pixels, label)


def _drift(difference: Tensor, mask: Tensor) -> Tensor:
    """The colour shift of the surface round the mask, where nothing was meant to change."""
    distance = torch.from_numpy(ndimage.distance_transform_edt(~mask.numpy())) / min(mask.shape)
    ring = difference[(distance > 1 / 16) & (distance < 1 / 6)]
    return ring.median(0).values if len(ring) else torch.zeros(3)


def visibly_changed(change: Tensor, mask: Tensor) -> Tensor:
    """The part of the mask that visibly changed. Smoothing first leaves no specks or pinholes."""
    inside = mask.float().numpy()
    strength = ndimage.gaussian_filter(change.abs().amax(2).numpy() * inside, 1.5)
    strength = strength * inside / ndimage.gaussian_filter(inside, 1.5).clip(1e-6)
    return torch.from_numpy(strength > min(max(strength.max() / 5, _NOTICEABLE[0]), _NOTICEABLE[1]))


def _fade(label: Tensor) -> Tensor:
    """Opacity that rises inward from the label's edge, so there is no seam and nothing changes outside it."""
    if label.all():
        return label.float()
    depth = torch.from_numpy(ndimage.distance_transform_edt(label.numpy())).float()
    return (depth / (depth.max() / 4).clamp(1, _MAX_FADE)).clamp(max=1)
