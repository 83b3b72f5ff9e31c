"""Scores samples with a pretrained ResNet: classification of types, KID for realism, and LPIPS for diversity."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.masks import bounds
from ..progress import Progress
from . import resnet
from .detector import learning
from .examples import Example

_SIDE = 128
_BATCH = 16
_MOST = 200  # pictures of a type that KID compares, and of a cluster that diversity does


def figures(
    made: Sequence[Example], real: Sequence[Example], steps: int, seed: int, device: torch.device, progress: Progress
) -> dict[str, Any]:
    """Return the perceptual figures of samples that show one type each. A real photo counts for all its types."""
    of_one_type = [Example(one.name, one.image, {kind: label}) for one in real for kind, label in one.labels.items()]
    found: dict[str, Any] = {**realism_and_diversity(made, of_one_type, device), "feature_network": resnet.NAME}
    types = {example.defect for example in made}
    known = [example for example in of_one_type if example.defect in types]
    if len(types) > 1 and known:
        found["type_accuracy"] = round(_type_accuracy(made, known, steps, seed, device, progress), 2)
    return found


def _close_up(example: Example) -> Tensor:
    """Crop a square round the defect, twice as wide as it, and normalise that for the network.

    In the whole frame, a small defect would count for nothing.
    """
    top, left, bottom, right = bounds(example.label)
    half = max(bottom - top, right - left, 16)
    row, column = (top + bottom) // 2, (left + right) // 2
    crop = example.image[:, max(row - half, 0) : row + half, max(column - half, 0) : column + half] / 255
    resized = F.interpolate(crop[None], (_SIDE, _SIDE), mode="bilinear", antialias=True)[0]
    return resnet.normalised(resized)


def _type_accuracy(
    made: Sequence[Example],
    real: Sequence[Example],
    steps: int,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> float:
    """Fine-tune the network to classify the generated defects, `made`, and return its accuracy on `real` in percent."""
    types = sorted({example.defect for example in made})
    rng = np.random.default_rng(seed)
    progress.expect(steps)
    with learning(seed):
        network = resnet.load(resnet.weights_file())
        network.fc = nn.Linear(network.fc.in_features, len(types))
        network.to(device)
        optimiser = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=steps + 1)
        for _ in range(steps):
            batch = [made[number] for number in rng.integers(len(made), size=_BATCH).tolist()]
            turned = [_close_up(example).rot90(int(rng.integers(4)), (1, 2)) for example in batch]
            targets = torch.tensor([types.index(example.defect) for example in batch], device=device)
            optimiser.zero_grad()
            logits = network(torch.stack(turned).to(device))
            F.cross_entropy(logits, targets).backward()
            optimiser.step()
            schedule.step()
            progress.step()
    network.eval()
    correct = []
    with torch.inference_mode():
        for example in real:
            logits = network(_close_up(example)[None].to(device))
            correct.append(types[int(logits.argmax())] == example.defect)
    return 100 * fmean(correct)


@torch.inference_mode()
def realism_and_diversity(made: Sequence[Example], real: Sequence[Example], device: torch.device) -> dict[str, float]:
    """Return KID x 100 against the real defects of each type, and the mean LPIPS between samples of one reference.

    A figure is left out where no type, or no reference, has two pictures to compare.
    """
    network = resnet.stages(resnet.load(resnet.weights_file())).to(device).eval()
    made_by_type = defaultdict(list)
    made_by_reference = defaultdict(list)
    real_by_type = defaultdict(list)
    for example in made:
        made_by_type[example.defect].append(example)
        made_by_reference[example.defect, example.reference].append(example)
    for example in real:
        real_by_type[example.defect].append(example)

    kids = []
    for kind, samples in made_by_type.items():
        if len(samples) > 1 and len(real_by_type[kind]) > 1:
            made_features, _ = _features(network, samples, device)
            real_features, _ = _features(network, real_by_type[kind], device)
            kids.append(100 * _kid(made_features, real_features))
    distances = []
    for cluster in made_by_reference.values():
        if len(cluster) > 1:
            _, vectors = _features(network, cluster, device)
            distances.append(float(F.pdist(vectors).square().mean()))
    figures = {"kid_x100": kids, "diversity": distances}
    return {name: round(fmean(values), 3) for name, values in figures.items() if values}


def _features(network: nn.ModuleList, examples: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return two vectors for each example: one for KID, and one for LPIPS.

    The first is the last stage's pooled features. The second joins all the stages' features, scaled so that squared
    distances are LPIPS's with equal weights.
    """
    pooled, perceptual = [], []
    close_ups = torch.stack([_close_up(example) for example in examples[:_MOST]])
    for pixels in close_ups.split(_BATCH):
        _, *stages = accumulate(network, lambda features, stage: stage(features), initial=pixels.to(device))
        stages = [stage.cpu() for stage in stages]  # Apple's GPUs lack some of what follows
        pooled.append(stages[-1].mean((2, 3)))
        coarse = [F.adaptive_avg_pool2d(F.normalize(stage, dim=1), 4).flatten(1) for stage in stages]
        perceptual.append(torch.cat(coarse, dim=1) / (16 * len(stages)) ** 0.5)
    return torch.cat(pooled), torch.cat(perceptual)


def _kid(made: Tensor, real: Tensor) -> float:
    """Return the KID between two sets of features: the unbiased squared MMD under a cubic kernel."""

    def kernel(first: Tensor, second: Tensor) -> Tensor:
        return (first @ second.T / first.shape[1] + 1) ** 3

    def within(rows: Tensor) -> Tensor:
        return kernel(rows, rows)[~torch.eye(len(rows), dtype=torch.bool)].mean()

    return float(within(made) + within(real) - 2 * kernel(made, real).mean())
