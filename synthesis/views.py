"""The pictures that tokens are learned from: windows, flipped and turned, each with a box."""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice

import numpy as np
import torch
from numpy.random import Generator
from skimage.transform import rotate
from torch import Tensor

from ..dataset.masks import bounding_box
from ..host.canvas import Canvas
from ..host.model import Vae
from ..methods.settings import TokenSettings
from .place import MAX_TURN
from .reference import Reference

GOOD_PHOTOS = 8
_VIEWS = 64
_BOXES = 4  # on each good photo


def view_count(settings: TokenSettings) -> int:
    """Each view costs two passes through the VAE, so a short run gets no more than it can use."""
    return min(max(settings.steps, 1) * settings.batch, _VIEWS)


def defect_views(vae: Vae, references: Sequence[Reference], count: int, seed: int) -> Canvas:
    windows = [(reference.pixels, reference.mask) for reference in references]
    return _views(vae, windows, max(count, len(windows)), np.random.default_rng(seed))


def good_views(vae: Vae, reference: Reference, photos: Iterable[Tensor], count: int, seed: int) -> Canvas:
    """Boxes where defects would go, on the first few good photos."""
    rng, windows = np.random.default_rng(seed), []
    for photo in islice(photos, GOOD_PHOTOS):
        for _ in range(_BOXES):
            box, window = reference.target(photo, rng, boxed=True)
            windows.append((window.crop(photo), window.crop_mask(box)))
    return _views(vae, windows, count, rng)


def varied(pixels: Tensor, mask: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
    """Flipped at random, and turned about a pixel of the mask, which therefore stays in the picture."""
    axes = np.flatnonzero(rng.random(2) < 0.5).tolist()
    pixels, mask = pixels.flip(axes), mask.flip(axes)
    spots = mask.nonzero()
    row, column = spots[(spots - spots.float().mean(0)).norm(dim=1).argmin()].tolist()
    degrees = rng.uniform(-MAX_TURN, MAX_TURN)
    turned = rotate(pixels.numpy(), degrees, center=(column, row), order=3, mode="edge")
    cover = rotate(mask.float().numpy(), degrees, center=(column, row), order=1)
    return torch.from_numpy(turned), torch.from_numpy(cover > 0.25)


def _views(vae: Vae, windows: Sequence[tuple[Tensor, Tensor]], count: int, rng: Generator) -> Canvas:
    pixels, masks = zip(*(varied(*window, rng) for window in islice(cycle(windows), count)), strict=True)
    return Canvas.encode(vae, torch.stack(pixels), torch.stack([bounding_box(mask) for mask in masks]))
