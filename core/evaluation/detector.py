"""Trains and runs the detector, a small U-Net that segments defects.

It is trained from scratch for a fixed number of steps, and its last weights are the ones that are scored.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from .examples import Example

_WIDTHS = (16, 24, 40, 64)
_CROP = 96
_BATCH = 16
_STRIDE = 2 ** len(_WIDTHS)
_RATE = 2e-3
_SMALL = 400  # pixels: each defect weighs about this much more than its area, or the large ones would drown the small


def _layer(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True))


class UNet(nn.Module):
    """A U-Net that halves the resolution four times, and gives a defect logit for every pixel."""

    def __init__(self) -> None:
        super().__init__()
        pairs = list(zip((3, *_WIDTHS), _WIDTHS, strict=False))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(before, after, 2), _layer(after, after)) for before, after in pairs
        )
        self.up = nn.ModuleList(_layer(fine + coarse, fine) for fine, coarse in reversed(pairs[1:]))
        self.head = nn.Conv2d(_WIDTHS[0], 1, 3, padding=1)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return (B, H, W) logits for (B, 3, H, W) pixels in [0, 1], whose sides must be multiples of 16."""
        skips = [(4 * pixels - 2).contiguous(memory_format=torch.channels_last)]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        features = skips.pop()
        for stage in self.up:
            upsampled = F.interpolate(features, scale_factor=2)
            features = stage(torch.cat([skips.pop(), upsampled], dim=1))
        logits = self.head(features) - 3  # most pixels are good, so an untrained network starts by saying so
        return F.interpolate(logits, scale_factor=2, mode="bilinear")[:, 0]


def train(examples: Sequence[Example], steps: int, seed: int, device: torch.device, tick: Callable[[], object]) -> UNet:
    """Train a new detector on random crops of the examples. `tick` is called after every step."""
    crops = _Crops(examples)
    rng = np.random.default_rng(seed)
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = UNet().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=steps + 1, pct_start=0.15)
        for _ in range(steps):
            pixels, labels = crops.batch(rng, device)
            loss = _loss(network(pixels), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            tick()
    return network.eval()


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy, weighted towards small defects, plus half the Dice loss."""
    probabilities = logits.sigmoid()
    dice = 1 - (2 * (probabilities * labels).sum() + 8) / ((probabilities + labels).sum() + 8)
    areas = labels.sum((1, 2), keepdim=True).clamp(min=_SMALL / 10)
    weights = 1 + labels * (_SMALL / areas)
    return F.binary_cross_entropy_with_logits(logits, labels, weights) + dice / 2


@torch.inference_mode()
def predict(network: UNet, example: Example) -> Tensor:
    """Return each pixel's logit, averaged over the picture and its three mirror images."""
    height, width = example.label.shape
    device = next(network.parameters()).device
    padding = (0, -width % _STRIDE, 0, -height % _STRIDE)
    pixels = F.pad(example.image.to(device) / 255, padding, "replicate")
    flips: list[list[int]] = [[], [-1], [-2], [-1, -2]]
    logits = network(torch.stack([pixels.flip(axes) for axes in flips]))
    flipped_back = torch.stack([row.flip(axes) for row, axes in zip(logits, flips, strict=True)])
    return flipped_back.mean(0)[:height, :width].cpu()


class _Crops:
    """Draws training batches of crops, which are all flipped, turned and relit at random.

    Half of a batch is cut round a defect, a quarter from anywhere on a defect's photo, and a quarter from good photos.
    """

    def __init__(self, examples: Sequence[Example]) -> None:
        self._flawed = [(example, np.argwhere(example.label.numpy())) for example in examples if example.defect]
        self._good = [example for example in examples if not example.defect] or examples

    def batch(self, rng: Generator, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return (B, 3, H, W) pixels in [0, 1], and their (B, H, W) labels."""
        arrays = np.stack([self._crop(rng, row) for row in range(_BATCH)])
        crops = torch.from_numpy(arrays).to(device).float()
        lighting = np.exp(rng.uniform(-0.25, 0.25, (2, _BATCH, 1, 1, 1)))
        gain, gamma = torch.from_numpy(lighting).float().to(device)
        pixels = (crops[:, :3] / 255) ** gamma * gain
        return pixels.clamp(max=1), crops[:, 3]

    def _crop(self, rng: Generator, row: int) -> np.ndarray:
        """Return the crop for one row of a batch, with its label as a fourth channel."""
        from_good_photo = row % 4 == 3
        round_defect = row % 4 < 2
        example, defect_pixels = self._flawed[rng.integers(len(self._flawed))]
        if from_good_photo:
            example = self._good[int(rng.integers(len(self._good)))]
        size = np.array(example.label.shape)
        anchor = defect_pixels[rng.integers(len(defect_pixels))] if round_defect else rng.integers(size)
        corner = anchor - rng.integers(8, _CROP - 8, 2)
        top, left = corner.clip(0, np.maximum(size - _CROP, 0))
        box = ..., slice(top, top + _CROP), slice(left, left + _CROP)
        crop = np.concatenate([example.image.numpy()[box], example.label.numpy()[None][box]])
        _, height, width = crop.shape
        if (height, width) != (_CROP, _CROP):
            crop = np.pad(crop, [(0, 0), (0, _CROP - height), (0, _CROP - width)], "symmetric")
        if rng.integers(2):
            crop = crop[:, :, ::-1]
        return np.rot90(crop, int(rng.integers(4)), (1, 2))
