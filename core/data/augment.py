"""Flipping, shifting and rotating a good photo, and its allowed region with it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from .photos import Photo

MAX_SHIFT, MAX_ROTATION = 0.5, 180.0
_BAND = 512  # rows resampled at once, which bounds the memory that a large photo takes


@dataclass(frozen=True)
class Move:
    """Flips come first, then a rotation about the centre, then a shift by shares of the height and width."""

    flip_horizontal: bool = False
    flip_vertical: bool = False
    degrees: float = 0.0
    down: float = 0.0
    right: float = 0.0

    def photo(self, photo: Photo) -> Photo:
        """What comes into the frame is the photo's mirror image. Without a rotation, no pixel is resampled."""
        if self == Move():
            return photo
        mode = "bicubic" if self.degrees else "nearest"
        return replace(photo, array=np.concatenate([*map(photo.quantize, self._bands(photo.pixels(), mode, True))]))

    def mask(self, mask: Tensor) -> Tensor:
        if self == Move():
            return mask
        return torch.cat([band[..., 0] > 0.49 for band in self._bands(mask[..., None].float(), "bilinear", False)])

    def _bands(self, pixels: Tensor, mode: str, mirror: bool) -> Iterator[Tensor]:
        height, width = pixels.shape[:2]
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        flips = torch.tensor([-2 if self.flip_horizontal else 2, -2 if self.flip_vertical else 2])
        x = torch.arange(width) - (width - 1) / 2 - round(self.right * width)
        for y in (torch.arange(height) - (height - 1) / 2 - round(self.down * height))[:, None].split(_BAND):
            grid = torch.stack([(cos * x - sin * y) / width, (sin * x + cos * y) / height], dim=2) * flips
            padding = "reflection" if mirror else "zeros"
            yield F.grid_sample(pixels.permute(2, 0, 1)[None], grid[None], mode, padding, False)[0].permute(1, 2, 0)


@dataclass(frozen=True)
class Augmentation:
    """`shift` is the most, as a share of each side, and `rotate` the most in degrees, either way."""

    flip_horizontal: bool = False
    flip_vertical: bool = False
    shift: float = 0.0
    rotate: float = 0.0

    def draw(self, rng: Generator) -> Move:
        across, over, turn, down, right = rng.uniform(-1, 1, 5).tolist()
        flips = self.flip_horizontal and across > 0, self.flip_vertical and over > 0
        amounts = turn * self.rotate, down * self.shift, right * self.shift
        return Move(*flips, *(round(amount, 4) + 0.0 for amount in amounts))
