"""Drawn surfaces, each with a real defect on one piece of it and none on another."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from stand_ins import Material

SIZE = 200, 200


def noise(seed, sigma, size=SIZE):
    """Smooth noise with a standard deviation of 1."""
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=size), sigma)
    return torch.from_numpy(values / values.std()).float()[..., None]


def line(points, width, size=SIZE):
    image = Image.new("1", size[::-1])
    ImageDraw.Draw(image).line(points, fill=1, width=width)
    return torch.from_numpy(np.array(image))


def blob(radius):
    rows, columns = torch.meshgrid(torch.arange(SIZE[0]) - 100, torch.arange(SIZE[1]) - 100, indexing="ij")
    return (rows * 1.2) ** 2 + (columns / 1.2) ** 2 <= radius**2


def _grain(seed):
    return torch.tensor([0.45, 0.3, 0.22]) * (1 + 0.08 * noise(seed, 1) + 0.05 * noise(seed + 50, 3))


def _rough(seed):
    return (0.65 + 0.06 * noise(seed, 1)).expand(-1, -1, 3)


def _brushed(seed):
    return (0.4 + 0.025 * noise(seed, (10, 0.7))).expand(-1, -1, 3)


def _weave(seed):
    rows, columns = torch.meshgrid(torch.arange(SIZE[0]), torch.arange(SIZE[1]), indexing="ij")
    threads = torch.sin(1.1 * columns + 0.5 * rows)[..., None]
    return (0.45 + 0.1 * threads + 0.03 * noise(seed, 0.8)).expand(-1, -1, 3)


_CRACK = (70, 80), (92, 96), (105, 98), (135, 120)

# Each material's surface, its defect's mask, and what the defect makes of the surface.
_RECIPES = {
    "stain on grain": (_grain, blob(12), lambda surface: surface * torch.tensor([0.7, 1.0, 1.5])),
    "crack on rough": (_rough, line(_CRACK, 3), lambda surface: surface - 0.2),
    "faint scratch on brushed": (_brushed, line(_CRACK, 4), lambda surface: surface + 0.06),
    "large scuff on brushed": (_brushed, blob(35), lambda surface: surface + 0.07 * noise(7, 1)),
    "tiny knot on weave": (_weave, blob(2), lambda surface: 0.2 + 0 * surface),
}
NAMES = list(_RECIPES)


def material(name):
    surface, mask, damage = _RECIPES[name]
    return Material(torch.where(mask[..., None], damage(surface(1)), surface(1)), mask, surface(2))
