"""A small U-Net, trained from nothing for a fixed number of steps. Its last weights are the ones that are scored."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from .examples import Example

_WIDTHS = (16, 24, 40, 64)
_CROP, _BATCH = 96, 16
_STRIDE = 2 ** len(_WIDTHS)
_RATE = 2e-3
_SMALL = 400  # pixels: each defect weighs about this much more than its area, or the large ones would drown the small


def _layer(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        pairs = list(zip((3, *_WIDTHS), _WIDTHS, strict=False))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(before, after, 2), _layer(after, after)) for before, after in pairs
        )
        self.up = nn.ModuleList(_layer(fine + coarse, fine) for fine, coarse in pairs[:0:-1])
        self.head = nn.Conv2d(_WIDTHS[0], 1, 3, padding=1)

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits, for pixels in [0, 1] whose sides are multiples of 16."""
        maps = [(4 * pixels - 2).contiguous(memory_format=torch.channels_last)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        found = maps.pop()
        for stage in self.up:
            found = stage(torch.cat([maps.pop(), F.interpolate(found, scale_factor=2)], dim=1))
        return F.interpolate(self.head(found) - 3, scale_factor=2, mode="bilinear")[:, 0]


def train(examples: Sequence[Example], steps: int, seed: int, device: torch.device, tick: Callable[[], object]) -> UNet:
    """`tick` is called at every step."""
    crops, rng = _Crops(examples), np.random.default_rng(seed)
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = UNet().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=steps + 1, pct_start=0.15)
        for _ in range(steps):
            pixels, labels = crops.batch(rng, device)
            logits = network(pixels)
            found = logits.sigmoid()
            dice = 1 - (2 * (found * labels).sum() + 8) / ((found + labels).sum() + 8)
            optimiser.zero_grad()
            weights = 1 + labels * (_SMALL / labels.sum((1, 2), keepdim=True).clamp(min=_SMALL / 10))
            (F.binary_cross_entropy_with_logits(logits, labels, weights) + dice / 2).backward()
            optimiser.step()
            schedule.step()
            tick()
    return network.eval()


@torch.inference_mode()
def predict(network: UNet, example: Example) -> Tensor:
    """Each pixel's logit, averaged over the picture and its three mirror images."""
    (height, width), device = example.label.shape, next(network.parameters()).device
    pixels = F.pad(example.image.to(device) / 255, (0, -width % _STRIDE, 0, -height % _STRIDE), "replicate")
    flips: list[list[int]] = [[], [-1], [-2], [-1, -2]]
    logits = network(torch.stack([pixels.flip(axes) for axes in flips]))
    return torch.stack([row.flip(axes) for row, axes in zip(logits, flips, strict=True)]).mean(0)[:height, :width].cpu()


class _Crops:
    """Half of a batch is cut round a defect and a quarter from good photos; all are flipped, turned and relit."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._flawed = [(example, np.argwhere(example.label.numpy())) for example in examples if example.defect]
        self._good = [example for example in examples if not example.defect] or examples

    def batch(self, rng: Generator, device: torch.device) -> tuple[Tensor, Tensor]:
        crops = torch.from_numpy(np.stack([self._crop(rng, row) for row in range(_BATCH)])).to(device).float()
        gain, gamma = torch.from_numpy(np.exp(rng.uniform(-0.25, 0.25, (2, _BATCH, 1, 1, 1)))).float().to(device)
        return ((crops[:, :3] / 255) ** gamma * gain).clamp(max=1), crops[:, 3]

    def _crop(self, rng: Generator, row: int) -> np.ndarray:
        example, spots = self._flawed[rng.integers(len(self._flawed))]
        example = self._good[int(rng.integers(len(self._good)))] if row % 4 == 3 else example
        size = np.array(example.label.shape)
        centre = spots[rng.integers(len(spots))] if row % 4 < 2 else rng.integers(size)
        top, left = (centre - rng.integers(8, _CROP - 8, 2)).clip(0, np.maximum(size - _CROP, 0))
        box = ..., slice(top, top + _CROP), slice(left, left + _CROP)
        crop = np.concatenate([example.image.numpy()[box], example.label.numpy()[None][box]])
        if crop.shape[1:] != (_CROP, _CROP):
            crop = np.pad(crop, [(0, 0), *((0, _CROP - side) for side in crop.shape[1:])], "symmetric")
        return np.rot90(crop[:, :, ::-1] if rng.integers(2) else crop, int(rng.integers(4)), (1, 2))
