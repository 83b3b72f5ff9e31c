"""The two U-Nets that a detector can be. Each gives a defect logit for every pixel."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import resnet


def _layer(before: int, after: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(True))


class UNet(nn.Module):
    """A decoder over features at four resolutions, with the way in which the network is trained and run."""

    name: ClassVar[str]
    description: ClassVar[str]
    steps: ClassVar[int]
    rate: ClassVar[float]

    zoom: ClassVar[float]
    """Training crops are enlarged or shrunk by up to this factor."""

    mirrors: ClassVar[list[list[int]]]
    """A prediction is the mean over the picture, flipped along each of these lists of axes."""

    padded_to: ClassVar[int]
    """A picture's edges are repeated until its sides are multiples of this. A ResNet takes such streaks for defects."""

    up: nn.ModuleList
    head: nn.Conv2d

    def features(self, pixels: Tensor) -> list[Tensor]:
        """Return the features at a half, a quarter, an eighth and a sixteenth of the resolution."""
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> Tensor:
        """Return (B, H, W) logits for (B, 3, H, W) pixels in [0, 1]."""
        *skips, features = self.features(pixels.contiguous(memory_format=torch.channels_last))
        for stage in self.up:
            skip = skips.pop()
            upsampled = F.interpolate(features, scale_factor=2)[..., : skip.shape[2], : skip.shape[3]]
            features = stage(torch.cat([skip, upsampled], dim=1))
        logits = self.head(features) - 3  # most pixels are good, so an untrained network starts by saying so
        return F.interpolate(logits, scale_factor=2, mode="bilinear")[:, 0, : pixels.shape[2], : pixels.shape[3]]

    def learned(self) -> dict[str, Tensor]:
        """Return the weights that training changes."""
        return {key: value for key, value in self.state_dict().items() if not key.startswith("frozen.")}


class SmallUNet(UNet):
    name = "small"
    description = "a small U-Net that is trained from scratch"
    steps = 500
    rate = 2e-3
    zoom = 1.0
    mirrors = [[], [-1], [-2], [-1, -2]]
    padded_to = 16

    def __init__(self) -> None:
        super().__init__()
        pairs = [(3, 16), (16, 24), (24, 40), (40, 64)]
        self.down = nn.ModuleList(
            nn.Sequential(_layer(before, after, 2), _layer(after, after)) for before, after in pairs
        )
        self.up = nn.ModuleList(_layer(fine + coarse, fine) for fine, coarse in reversed(pairs[1:]))
        self.head = nn.Conv2d(16, 1, 3, padding=1)

    def features(self, pixels: Tensor) -> list[Tensor]:
        found = [4 * pixels - 2]
        for stage in self.down:
            found.append(stage(found[-1]))
        return found[1:]


class ResNetUNet(UNet):
    """Its encoder is ResNet-18 up to a sixteenth of the resolution, with the weights in `file`, which stay frozen."""

    name = resnet.NAME
    description = "a U-Net on a pretrained ResNet-18"
    steps = 250
    rate = 6e-3
    zoom = 1.4
    mirrors = [[]]
    padded_to = 1

    def __init__(self, file: str) -> None:
        super().__init__()
        self.frozen = resnet.stages(resnet.load(file))[:4].requires_grad_(False).eval()
        pairs = (64, 16), (64, 32), (128, 48), (256, 64)
        self.narrow = nn.ModuleList(_layer(before, after, kernel=1) for before, after in pairs)
        self.up = nn.ModuleList([_layer(48 + 64, 48), _layer(32 + 48, 16), _layer(16 + 16, 16)])
        self.head = nn.Conv2d(16, 1, 3, padding=1)

    def features(self, pixels: Tensor) -> list[Tensor]:
        found = []
        features = resnet.normalised(pixels)
        for stage, narrow in zip(self.frozen, self.narrow, strict=True):
            features = stage(features)
            found.append(narrow(features))
        return found
