"""Draws a detector's training batches."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from .examples import Example

_CROP = 96
_BATCH = 16


class Crops:
    """Draws batches of crops, which are all flipped, turned and relit at random, and scaled by up to `zoom`.

    Half of a batch is cut round a defect, a quarter from anywhere on a defect's photo, and a quarter from good photos.
    """

    def __init__(self, examples: Sequence[Example], zoom: float) -> None:
        self._flawed = [example for example in examples if example.labels]
        self._good = [example for example in examples if not example.labels] or examples
        self._zoom = zoom

    def batch(self, rng: Generator, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return (B, 3, H, W) pixels in [0, 1], and their (B, H, W) labels."""
        crops = torch.stack([self._crop(rng, row) for row in range(_BATCH)]).to(device)
        lighting = np.exp(rng.uniform(-0.25, 0.25, (2, _BATCH, 1, 1, 1)))
        gain, gamma = torch.from_numpy(lighting).float().to(device)
        pixels = (crops[:, :3] / 255) ** gamma * gain
        return pixels.clamp(max=1), crops[:, 3]

    def _crop(self, rng: Generator, row: int) -> Tensor:
        """Return the crop for one row of a batch, with its label as a fourth channel."""
        from_good_photo = row % 4 == 3
        round_defect = row % 4 < 2
        side = _CROP if self._zoom == 1 else round(_CROP * self._zoom ** rng.uniform(-1, 1))
        example = self._flawed[rng.integers(len(self._flawed))]
        if from_good_photo:
            example = self._good[int(rng.integers(len(self._good)))]
        label = example.label.numpy()
        size = np.array(label.shape)
        anchor = np.unravel_index(rng.choice(np.flatnonzero(label)), size) if round_defect else rng.integers(size)
        corner = anchor - rng.integers(8, side - 8, 2)
        top, left = corner.clip(0, np.maximum(size - side, 0))
        box = ..., slice(top, top + side), slice(left, left + side)
        crop = np.concatenate([example.image.numpy()[box], label[None][box]])
        _, height, width = crop.shape
        if (height, width) != (side, side):
            crop = np.pad(crop, [(0, 0), (0, side - height), (0, side - width)], "symmetric")
        if rng.integers(2):
            crop = crop[:, :, ::-1]
        turned = torch.from_numpy(np.rot90(crop, int(rng.integers(4)), (1, 2)).astype(np.float32, order="C"))
        return F.interpolate(turned[None], _CROP, mode="bilinear")[0]
