"""Two stand-ins for a model: one draws the real defect perfectly, and one draws only other good texture.

They share no code with the product's placing and pasting, so a fault there cannot hide one in the check.
"""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from flawsmith.core.compositing.cut_paste import SourcePatch
from flawsmith.core.compositing.cutout import Cutout, ModelOutput
from flawsmith.core.compositing.focus import window_at, window_for, zoom_for
from flawsmith.core.compositing.verdict import ReferenceCheck
from flawsmith.core.data.photos import Photo

SIZE_VARIETY = 1.7
_RING = 6
_LIGHTING = 8  # the standard deviation, in pixels, of the blur that parts lighting from texture
_APART = 40  # window pixels between the tries that share a window
_PER_WINDOW = 4


class Material(NamedTuple):
    """A real defect and a good photo, both (H, W, 3)."""

    photo: Tensor
    mask: Tensor
    good: Tensor


class Drawing(NamedTuple):
    """A target mask on a good photo, and that photo as each stand-in leaves it."""

    mask: Tensor
    perfect: Tensor
    empty: Tensor


def ring(mask):
    return torch.from_numpy(ndimage.maximum_filter(mask.numpy(), 2 * _RING + 1)) & ~mask


def warped(material, size, rng):
    """The real defect's photo and mask, turned, mirrored and scaled onto a random place in a frame of this size."""
    angle = rng.uniform(0, 2 * math.pi)
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    matrix = turn * [1, rng.choice([-1, 1])] / SIZE_VARIETY ** rng.uniform(-1, 1)
    offset = material.mask.nonzero().float().mean(0).numpy() - matrix @ (rng.uniform(0.1, 0.9, 2) * size)

    def warp(plane, order, mode):
        return torch.from_numpy(ndimage.affine_transform(plane.numpy(), matrix, offset, size, order=order, mode=mode))

    def pixels():
        return torch.stack([warp(plane, 3, "nearest") for plane in material.photo.unbind(2)], dim=2)

    return pixels, warp(material.mask.float(), 1, "constant") > 0.5


def other_texture(good, mask, rng):
    """The good photo, shifted clear of the mask, under the lighting that the mask's place had.

    Of 32 random shifts, it is the one that fits best round the mask. A patch of backdrop would be a defect of its own.
    """
    round_it = ring(mask)
    size = torch.tensor(mask.shape)
    inside = mask.nonzero()
    outside = round_it.nonzero()

    def overlap(shift):
        return float(mask[((inside - shift) % size).unbind(1)].float().mean())

    def misfit(shift):
        return float((good[((outside - shift) % size).unbind(1)] - good[round_it]).abs().mean())

    shifts = torch.from_numpy(rng.integers(0, mask.shape, (200, 2)))
    clear = islice((shift for shift in shifts if overlap(shift) <= 0.1), 32)
    other = good.roll(min(clear, key=misfit).tolist(), (0, 1))
    lighting = ndimage.gaussian_filter((good - other).numpy(), (_LIGHTING, _LIGHTING, 0))
    return (other + torch.from_numpy(lighting)).clamp(0, 1)


def drawings(material, good, rng, most=1, apart=0):
    """Up to `most` drawings on these pixels, with their masks `apart` pixels from each other."""
    size = tuple(good.shape[:2])
    taken = torch.ones(size, dtype=torch.bool)
    taken[1:-1, 1:-1] = False
    found = []
    for attempt in range(600):
        if len(found) == most or (found and attempt > 150):
            break
        pixels, mask = warped(material, size, rng)
        if not mask.any() or (mask & taken).any():
            continue
        real = pixels()
        gain = good[ring(mask)].mean() / real[ring(mask)].mean().clamp(min=0.01)
        perfect = torch.where(mask[..., None], (gain * real).clamp(0, 1), good)
        empty = torch.where(mask[..., None], other_texture(good, mask, rng), good)
        found.append(Drawing(mask, perfect, empty))
        taken |= torch.from_numpy(ndimage.maximum_filter(mask.numpy(), 2 * apart + 1))
    return found


def similar_window(material, zoom, rng):
    """Of 6 random windows on the good photo, the one whose tones are most like those round the real defect."""
    own_box = window_for(material.mask, zoom).box
    real = material.photo[own_box][~material.mask[own_box]]
    size = tuple(material.good.shape[:2])
    corners = [[int(rng.integers(side)) for side in size] for _ in range(6)]
    windows = [window_at((slice(top, top + 1), slice(left, left + 1)), size, zoom) for top, left in corners]

    def unlikeness(window):
        pixels = material.good[window.box]
        return float((pixels.mean() - real.mean()).abs() + (pixels.std() - real.std()).abs())

    return min(windows, key=unlikeness)


def tries(material, autoencode, seed, passes=3, factor=0):
    """Yield each stand-in's name, with a cutout and what comes out of the autoencoder for it, in a 512 px window.

    A pass through the autoencoder is slow, so up to four tries share one, well apart. `factor` sets the zoom by hand.
    """
    rng = np.random.default_rng(seed)
    zoom = zoom_for(material.mask, 512, 8, factor=factor)
    window = similar_window(material, zoom, rng)
    good = material.good[window.box]
    window = window.alone()
    contrast = SourcePatch(Photo.exact(material.photo), material.mask).contrast
    untouched = autoencode(window.crop(good))
    for _ in range(passes):
        drawn = drawings(material, good, rng, _PER_WINDOW, math.ceil(_APART * zoom.span / 512))
        for name in ("perfect", "empty"):
            pixels = good
            for one in drawn:
                pixels = torch.where(one.mask[..., None], getattr(one, name), pixels)
            output = ModelOutput(autoencode(window.crop(pixels)), untouched)
            for one in drawn:
                yield name, Cutout(window, good, one.mask, contrast), output


def reference_check(material):
    photo = Photo.exact(material.photo)
    return ReferenceCheck(photo, material.mask, SourcePatch(photo, material.mask).contrast)
