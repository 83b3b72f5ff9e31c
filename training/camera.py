"""What real photos have and drawn ones lack: faint and glinting defects, bands of light, exposure, blur and grain."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from .surfaces import axes, log_uniform, noise

Picture = tuple[Tensor, Tensor, Tensor]
"""An image, the same without its defect, both (3, H, W) in [-1, 1], and the defect's label."""


def photograph(rng: Generator, pictures: Sequence[Picture]) -> list[tuple[Tensor, Tensor]]:
    """Images and their clean twins. The pictures show one product and defect type, each at its own exposure."""

    def sometimes(chance: float, value: float, otherwise: float = 0.0) -> float:
        return value if rng.random() < chance else otherwise

    faintness, glints = sometimes(0.35, log_uniform(rng, 0.15, 0.8), 1), sometimes(0.35, log_uniform(rng, 0.04, 0.3))
    bands, period = sometimes(0.35, rng.uniform(0.1, 0.45)), log_uniform(rng, 14, 110)
    grain, stretch, sparse = int(rng.integers(4)), int(rng.integers(9)) * (rng.random() < 0.4), rng.random() < 0.5
    blur, sensor = sometimes(0.45, log_uniform(rng, 0.6, 2.4)), sometimes(0.5, log_uniform(rng, 0.004, 0.03))
    spread = sometimes(0.6, 0.3)

    taken = []
    for image, clean, label in pictures:
        side = len(label)
        flawed, sound = ((tensor.numpy() + 1) / 2 for tensor in (image, clean))
        change = faintness * (flawed - sound)
        cover = ndimage.uniform_filter(label.numpy().astype(np.float32), 3) * label.numpy()
        if glints:
            pattern = noise(rng, side, grain + 2 * sparse, stretch)
            pattern = 4 * np.clip(pattern - 0.8, 0, 1) if sparse else pattern
            change += glints * pattern * cover
        if bands:
            along, across = axes(side, side * rng.uniform(-1, 2, 2), rng.uniform(0, np.pi))
            phase = np.hypot(along, across) * (2 * np.pi / period)
            banding = sound * bands * (np.sin(phase) + 0.5 * np.sin(2.7 * phase)) / 1.5
            sound, change = sound + banding, change - faintness * cover * banding
        both = np.stack([sound + change, sound]) * float(np.exp(rng.normal(0, spread))) + sensor * noise(rng, side, 0)
        both = ndimage.gaussian_filter(both, (0, 0, blur, blur), truncate=2.5) if blur else both
        first, second = torch.from_numpy(both.astype(np.float32)).clamp(0, 1) * 2 - 1
        taken.append((first, second))
    return taken
