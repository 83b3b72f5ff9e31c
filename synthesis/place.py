"""Target masks: the reference's shape, turned, scaled and moved onto the part, or the box round that."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from scipy import signal
from torch import Tensor

from ..dataset.masks import bounds
from ..errors import InputError
from ..methods.cells import touched
from .focus import MAX_GROWTH
from .part import Map

MAX_TURN = 20
"""Degrees by which DriftRemover's real defects are turned while a token is learned."""

_TRIES = 12  # for each region; later ones shrink the shape, down to `_SMALLEST`
_SMALLEST = 0.5


def place(
    reference: Tensor, regions: Sequence[Map], size: Sequence[int], rng: Generator, *, boxed: bool = False
) -> Tensor:
    """A mask of `size` that lies wholly in the first of `regions` with room for it.

    A box is drawn round a shape that is nearly square to the photo, so it is as full as those that the token knows.
    """
    top, left, bottom, right = bounds(reference)
    for region in regions:
        for shrink in np.linspace(1.5, _SMALLEST, _TRIES).clip(max=1):
            scale = shrink * MAX_GROWTH ** rng.uniform(-1, 1)
            degrees = 90 * rng.integers(2) + rng.uniform(-MAX_TURN, MAX_TURN) if boxed else rng.uniform(0, 360)
            shape = _transformed(reference[top:bottom, left:right], float(degrees), scale) | boxed
            if (corner := _corner(shape, region, size, rng)) is not None:
                mask = torch.zeros(size[0], size[1], dtype=torch.bool)
                mask[corner[0] : corner[0] + shape.shape[0], corner[1] : corner[1] + shape.shape[1]] = shape
                return mask
    raise InputError(
        f"The defect ({right - left} x {bottom - top} px) does not fit on the part in a {size[1]} x {size[0]} good "
        "photo, even at half size. Use photos taken at the same scale, and a mask that marks only the defect."
    )


def _transformed(shape: Tensor, degrees: float, scale: float) -> Tensor:
    """Turned at a finer resolution and cut to the expected area, so that a thin line neither breaks up nor swells."""
    height, width = shape.shape
    fine = min(4, max(1, 512 // max(height, width)))
    image = Image.fromarray(shape.float().numpy()).resize((fine * width, fine * height), Image.Resampling.NEAREST)
    image = image.rotate(degrees, Image.Resampling.BILINEAR, expand=True)
    size = max(1, round(image.width * scale / fine)), max(1, round(image.height * scale / fine))
    cover = torch.from_numpy(np.array(image.resize(size, Image.Resampling.BOX)))
    area = min(math.ceil(int(shape.count_nonzero()) * scale**2), int(cover.count_nonzero()))
    # A slight slope breaks ties, which would keep both sides of a line that falls between two pixels.
    cover = cover * (1 + 0.01 * (torch.linspace(0, 1, size[1])[:, None] + torch.linspace(0, 1, size[0])))
    turned = cover >= cover.flatten().topk(max(area, 1)).values[-1]
    top, left, bottom, right = bounds(turned)
    return turned[top:bottom, left:right]


def _corner(shape: Tensor, region: Map, size: Sequence[int], rng: Generator) -> tuple[int, int] | None:
    """A random top-left corner, in photo pixels, at which the shape lies wholly in the region."""
    cell = np.divide(size, region.shape)
    grid = np.ceil(np.divide(shape.shape, cell)).astype(int)
    if (grid > region.shape).any():
        return None
    padded = np.pad(
        shape.numpy(), [(0, spare) for spare in np.maximum(np.round(grid * cell) - shape.shape, 0).astype(int)]
    )
    footprint = touched(torch.from_numpy(padded), grid.tolist()).float().numpy()
    free = np.argwhere(signal.correlate((~region).astype(np.float32), footprint, "valid", "fft") < 0.5)
    if not len(free):
        return None
    top, left = np.minimum(rng.choice(free) * cell, np.subtract(size, shape.shape)).round().astype(int).tolist()
    return top, left
