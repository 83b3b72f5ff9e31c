"""Makes up random shapes for target masks. Each takes its size, but not its form, from a real defect."""

import math

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import ndimage

from .outline import Outline
from .raster import Array


def perlin_blob(like: Outline, rng: Generator) -> Outline:
    """Return a blob of about the real defect's area: the highest piece of two octaves of Perlin noise on a mound."""
    side = math.ceil(2.4 * math.sqrt(like.area)) + 2
    axis = np.linspace(-1, 1, side, dtype=np.float32)
    rows, columns = np.meshgrid(axis, axis, indexing="ij")
    squash = rng.uniform(1, 1.6)
    noise = perlin(side, 3, rng) + 0.5 * perlin(side, 6, rng)
    height = noise - (rows**2 / squash + columns**2 * squash)
    threshold = np.quantile(height, 1 - like.area / side**2)
    pieces, _ = ndimage.label(height >= threshold)
    largest = 1 + np.bincount(pieces.ravel())[1:].argmax()
    return Outline(torch.from_numpy(pieces == largest))


def perlin(side: int, cells: int, rng: Generator) -> Array:
    """Return a square of Perlin noise that is `side` pixels and `cells` lattice cells wide."""
    gradients = np.exp(2j * np.pi * rng.random((cells + 1, cells + 1))).astype(np.complex64)  # unit vectors
    whole, fraction = np.divmod(np.linspace(0, cells, side, endpoint=False, dtype=np.float32), 1)
    cell = whole.astype(int)
    fade = fraction**3 * (fraction * (6 * fraction - 15) + 10)
    noise = np.zeros((side, side), np.float32)
    for down, across in np.ndindex(2, 2):  # the four corners of each pixel's cell
        gradient = gradients[np.ix_(cell + down, cell + across)]
        weight = np.outer(fade if down else 1 - fade, fade if across else 1 - fade)
        noise += weight * (gradient.real * (fraction - down)[:, None] + gradient.imag * (fraction - across))
    return noise


def scratch(like: Outline, rng: Generator) -> Outline:
    """Return a wandering line that is at least as long as the real defect, and no wider."""
    real_length = math.sqrt(12) * float(like.spread[0])  # of an even bar with the same standard deviation
    length = max(real_length, 8) * rng.uniform(1, 1.5)
    widest = min(like.area / length, length / 10)
    width = max(1, round(widest * rng.uniform(0.6, 1)))
    mean_turn = rng.normal(0, 0.04)
    headings = np.cumsum(rng.normal(mean_turn, 0.06, 16))
    steps = np.column_stack([np.cos(headings), np.sin(headings)])
    path = np.cumsum(steps, axis=0) * length / 15
    path += width + 1 - path.min(0)
    image = Image.new("1", (math.ceil(path[:, 0].max()) + width + 2, math.ceil(path[:, 1].max()) + width + 2))
    ImageDraw.Draw(image).line([(x, y) for x, y in path.tolist()], fill=1, width=width, joint="curve")
    return Outline(torch.from_numpy(np.array(image) > 0))
