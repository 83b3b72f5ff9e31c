"""Draws the sample set that the dataset workflow opens with: good washers, and rusty ones with their masks."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ...core.data.photos import Photo
from .surfaces import Array
from .washers import rusty, washer

_EACH = 12
_MIDDLE = 192
_TRACK = 105  # the distance from the frame's middle to that of the washer's face


def _save_photo(pixels: Array, file: Path) -> None:
    Photo.of(torch.from_numpy(pixels).float()).image().save(file, quality=90)


def save(folder: Path) -> None:
    rng = np.random.default_rng(11)
    for kind in ("good", "rust"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for number in range(1, _EACH + 1):
        _save_photo(washer(rng), folder / "good" / f"{number:02d}.jpg")
        angle, turn = rng.uniform(0, 2 * math.pi, 2)
        centre = round(_MIDDLE + _TRACK * math.sin(angle)), round(_MIDDLE + _TRACK * math.cos(angle))
        image, label = rusty(rng, centre, turn)
        _save_photo(image, folder / "rust" / f"{number:02d}.jpg")
        Image.fromarray(label).save(folder / "rust" / f"{number:02d}_mask.png")
