"""Shapes that are not a real defect's own. Each takes its size from one."""

import math

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import ndimage

from .outline import Outline
from .raster import Array


def perlin_blob(like: Outline, rng: Generator) -> Outline:
    """The highest ground of two octaves of Perlin noise on a mound."""
    side = math.ceil(2.4 * math.sqrt(like.area)) + 2
    rows, columns = np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2, indexing="ij")
    squash = rng.uniform(1, 1.6)
    height = perlin(side, 3, rng) + 0.5 * perlin(side, 6, rng) - (rows**2 / squash + columns**2 * squash)
    pieces = ndimage.label(height >= np.quantile(height, 1 - like.area / side**2))[0]
    return Outline(torch.from_numpy(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()))


def perlin(side: int, cells: int, rng: Generator) -> Array:
    slopes = np.exp(2j * np.pi * rng.random((cells + 1, cells + 1))).astype(np.complex64)
    whole, part = np.divmod(np.linspace(0, cells, side, endpoint=False, dtype=np.float32), 1)
    cell, fade = whole.astype(int), part**3 * (part * (6 * part - 15) + 10)
    noise = np.zeros((side, side), np.float32)
    for down, across in np.ndindex(2, 2):
        slope = slopes[np.ix_(cell + down, cell + across)]
        weight = np.outer(fade if down else 1 - fade, fade if across else 1 - fade)
        noise += weight * (slope.real * (part - down)[:, None] + slope.imag * (part - across))
    return noise


def scratch(like: Outline, rng: Generator) -> Outline:
    """A wandering line, at least as long as the real defect and no wider."""
    length = max(math.sqrt(12) * float(like.spread[0]), 8) * rng.uniform(1, 1.5)
    width = max(1, round(min(like.area / length, length / 10) * rng.uniform(0.6, 1)))
    headings = np.cumsum(rng.normal(rng.normal(0, 0.04), 0.06, 16))
    path = np.cumsum(np.column_stack([np.cos(headings), np.sin(headings)]), axis=0) * length / 15
    path += width + 1 - path.min(0)
    image = Image.new("1", (math.ceil(path[:, 0].max()) + width + 2, math.ceil(path[:, 1].max()) + width + 2))
    ImageDraw.Draw(image).line([(x, y) for x, y in path.tolist()], fill=1, width=width, joint="curve")
    return Outline(torch.from_numpy(np.array(image) > 0))
