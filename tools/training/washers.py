"""Draws the sample photos: steel washers on a mat. The sandbox model is trained on none of them."""

from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from ...core.data import samples
from ...core.data.photos import Photo
from .surfaces import Array, axes, mix

_SIDE = 384
_OUTER, _INNER = 158, 52  # the washer's radii


def _grain(rng: Generator, sigma: float) -> Array:
    field = ndimage.gaussian_filter(rng.standard_normal((_SIDE, _SIDE), dtype=np.float32), sigma)
    return field / field.std()


def washer(rng: Generator) -> Array:
    """Draw a good washer on its mat, as an (H, W, 3) image."""
    centre = _SIDE / 2 + rng.uniform(-12, 12, 2)
    down, right = axes(_SIDE, centre, 0)
    radius = np.hypot(down, right)
    angle = np.arctan2(down, right)
    depth = np.minimum(_OUTER - radius, radius - _INNER)
    rings = np.arange(0, _SIDE, 1.3)
    lathe_marks = np.interp(radius, rings, rng.standard_normal(len(rings)))
    sheen = np.cos(2 * angle + rng.uniform(0, 6.3)) * 0.08 + np.cos(4 * angle + rng.uniform(0, 6.3)) * 0.025
    bevel = np.exp(-np.abs(depth) / 3) * np.sign(radius - (_OUTER + _INNER) / 2) * -np.sin(angle + 0.7) * 0.35
    steel = 0.66 + sheen + bevel + 0.016 * lathe_marks + 0.012 * _grain(rng, 14) + 0.008 * _grain(rng, 0.6)
    part = np.clip(depth + 0.5, 0, 1)
    shadow = ndimage.gaussian_filter(np.roll(part, (6, 5), (0, 1)), 5)
    mat_brightness = (1 + 0.05 * _grain(rng, 0.8)) * (1 - 0.55 * shadow)
    mat = mat_brightness[..., None] * np.array((0.1, 0.2, 0.22), np.float32)
    return mix(mat, steel[..., None] * np.array((0.97, 0.99, 1.03), np.float32), part)


def _patch(rng: Generator, centre: tuple[int, int], turn: float) -> Array:
    """Draw a ragged oval, and return roughly how far each pixel lies inside it. The depth is negative outside."""
    along, across = axes(_SIDE, np.array(centre, float), turn)
    return 21 - np.hypot(along / 1.4, across * 1.1) + 3 * _grain(rng, 5) + _grain(rng, 1.5)


def rusty(rng: Generator, centre: tuple[int, int], turn: float) -> tuple[Array, NDArray[np.bool_]]:
    """Draw a washer with a patch of rust at `centre`, turned by `turn` radians. Return it with its label."""
    depth = _patch(rng, centre, turn)
    crust = np.clip(depth / 16 + 0.2 * _grain(rng, 2.5), 0, 1)
    rust = mix(np.array((0.72, 0.4, 0.16), np.float32), np.array((0.34, 0.15, 0.08), np.float32), crust)
    rust *= 1 + 0.08 * _grain(rng, 0.8)[..., None]
    return mix(washer(rng), rust, np.clip(depth / 3, 0, 0.95)), depth > 0


def _save(pixels: NDArray[np.generic], file: Path) -> None:
    file.write_bytes(Photo.of(torch.from_numpy(np.atleast_3d(pixels)).float()).png())


def save(folder: Path) -> None:
    """Write the sample photos to `folder`: four good washers, a rusty one with its mask, and a target mask."""
    rng = np.random.default_rng(7)
    (folder / samples.GOOD.name).mkdir(exist_ok=True)
    for number in range(1, 5):
        _save(washer(rng), folder / samples.GOOD.name / f"flawsmith_good_{number}.png")
    image, label = rusty(rng, (122, 268), 0.8)
    _save(image, folder / samples.DEFECT.name)
    _save(label, folder / samples.MASK.name)
    _save(_patch(rng, (272, 128), 0.7) > 0, folder / samples.TARGET_MASK.name)
