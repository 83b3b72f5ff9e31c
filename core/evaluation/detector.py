"""Trains and runs a detector. It is trained for a fixed number of steps, and its last weights are the ones scored."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.cache import remembered
from ..data.sets import digest
from ..errors import InputError
from ..progress import Progress
from . import resnet
from .config import DetectorConfig
from .crops import Crops
from .examples import Example
from .networks import ResNetUNet, SmallUNet, UNet

ALGORITHM = 1
"""The version of the networks and their training. Raise it with any change to either, since detectors are cached."""

_SMALL = 400  # pixels: each defect weighs about this much more than its area, or the large ones would drown the small


@contextmanager
def learning(seed: int) -> Iterator[None]:
    """Allow gradients, which ComfyUI's executor turns off, and seed new weights without disturbing anyone else's."""
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


class Trainer:
    """Trains detectors of one kind, once for each of its `seeds`.

    `notes` say so if the pretrained encoder could not be had, and the small network has taken its place.
    """

    def __init__(self, config: DetectorConfig, device: torch.device, progress: Progress) -> None:
        self.notes: list[str] = []
        self._weights = ""
        if config.pretrained:
            try:
                self._weights = resnet.weights_file()
            except InputError as error:
                self.notes.append(f"{error} The small network was trained in its place.")
        self.network: type[UNet] = ResNetUNet if self._weights else SmallUNet
        self.steps = config.steps or self.network.steps
        self.seeds = [(config.seed + number) % 2**64 for number in range(config.seeds)]
        self._device = device
        self._progress = progress

    def detectors(self, examples: Sequence[Example]) -> Iterator[UNet]:
        """Yield a trained detector for each seed. Each is cached, so a job that was stopped loses one at most."""
        content = digest(*(tensor.numpy() for example in examples for tensor in (example.image, example.label)))
        for done, seed in enumerate(self.seeds):
            self._progress.expect(self.steps * (len(self.seeds) - done))
            yield self._detector(examples, seed, f"detector-{ALGORITHM}-{self.network.name}-{self.steps}-{content}")

    def _detector(self, examples: Sequence[Example], seed: int, name: str) -> UNet:
        with learning(seed):
            network = ResNetUNet(self._weights) if self._weights else SmallUNet()
            network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            weights = remembered(f"{name}-{seed}", lambda: self._train(network, examples, seed))
            network.load_state_dict(weights, strict=False)
        return network.eval()

    def _train(self, network: UNet, examples: Sequence[Example], seed: int) -> dict[str, Tensor]:
        crops = Crops(examples, network.zoom)
        rng = np.random.default_rng(seed)
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(parameters, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, network.rate, self.steps + 1, pct_start=0.15)
        for _ in range(self.steps):
            pixels, labels = crops.batch(rng, self._device)
            loss = _loss(network(pixels), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            self._progress.step()
        return network.learned()


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy, weighted towards small defects, plus half the Dice loss."""
    probabilities = logits.sigmoid()
    dice = 1 - (2 * (probabilities * labels).sum() + 8) / ((probabilities + labels).sum() + 8)
    areas = labels.sum((1, 2), keepdim=True).clamp(min=_SMALL / 10)
    weights = 1 + labels * (_SMALL / areas)
    return F.binary_cross_entropy_with_logits(logits, labels, weights) + dice / 2


@torch.inference_mode()
def predict(network: UNet, example: Example) -> Tensor:
    """Return each pixel's logit."""
    height, width = example.label.shape
    device = next(network.parameters()).device
    padding = (0, -width % network.padded_to, 0, -height % network.padded_to)
    pixels = F.pad(example.image.to(device) / 255, padding, "replicate")
    logits = network(torch.stack([pixels.flip(axes) for axes in network.mirrors]))
    flipped_back = torch.stack([row.flip(axes) for row, axes in zip(logits, network.mirrors, strict=True)])
    return flipped_back.mean(0)[:height, :width].cpu()
