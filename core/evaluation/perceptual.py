"""Scores samples with a pretrained ResNet: classification of types, KID for realism, and LPIPS for diversity."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics.image.kid import poly_mmd

from ..data.masks import bounds
from ..errors import InputError
from .examples import Example

NETWORK = "resnet18.a1_in1k"
_SIDE = 128
_BATCH = 16
_MOST = 200  # pictures of a type that KID compares, and of a cluster that diversity does
_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def _network(**options: object) -> nn.Module:
    try:
        return timm.create_model(NETWORK, pretrained=True, **options)  # type: ignore[arg-type]
    except Exception as error:  # refusals and network faults have no common type
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{NETWORK} could not be downloaded from Hugging Face ({reason}). Go online, or score the detector alone."
        ) from error


def require_network() -> None:
    """Load the network once now, so that a failed download shows before the long work."""
    _network()


def _close_up(example: Example) -> Tensor:
    """Crop a square round the defect, twice as wide as it, and normalise that for the network.

    In the whole frame, a small defect would count for nothing.
    """
    top, left, bottom, right = bounds(example.label)
    half = max(bottom - top, right - left, 16)
    row, column = (top + bottom) // 2, (left + right) // 2
    crop = example.image[:, max(row - half, 0) : row + half, max(column - half, 0) : column + half] / 255
    resized = F.interpolate(crop[None], (_SIDE, _SIDE), mode="bilinear", antialias=True)[0]
    return (resized - _IMAGENET_MEAN) / _IMAGENET_STD


def type_accuracy(
    made: Sequence[Example],
    real: Sequence[Example],
    steps: int,
    seed: int,
    device: torch.device,
    tick: Callable[[], object],
) -> float:
    """Fine-tune the network to classify the generated defects, `made`, and return its accuracy on `real` in percent."""
    types = sorted({example.defect for example in made})
    rng = np.random.default_rng(seed)
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = _network(num_classes=len(types)).to(device)
        optimiser = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=steps + 1)
        for _ in range(steps):
            batch = [made[number] for number in rng.integers(len(made), size=_BATCH)]
            turned = [_close_up(example).rot90(int(rng.integers(4)), (1, 2)) for example in batch]
            targets = torch.tensor([types.index(example.defect) for example in batch], device=device)
            optimiser.zero_grad()
            logits = network(torch.stack(turned).to(device))
            F.cross_entropy(logits, targets).backward()
            optimiser.step()
            schedule.step()
            tick()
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
    network = _network(features_only=True).to(device).eval()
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


def _features(network: nn.Module, examples: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return two vectors for each example: one for KID, and one for LPIPS.

    The first is the last stage's pooled features. The second joins all the stages' features, scaled so that squared
    distances are LPIPS's with equal weights.
    """
    pooled, perceptual = [], []
    close_ups = torch.stack([_close_up(example) for example in examples[:_MOST]])
    for pixels in close_ups.split(_BATCH):
        stages = network(pixels.to(device))
        pooled.append(stages[-1].mean((2, 3)))
        coarse = [F.adaptive_avg_pool2d(F.normalize(stage, dim=1), 4).flatten(1) for stage in stages]
        perceptual.append(torch.cat(coarse, dim=1) / (16 * len(stages)) ** 0.5)
    return torch.cat(pooled), torch.cat(perceptual)


def _kid(made: Tensor, real: Tensor) -> float:
    """Return the KID between two sets of features. The estimator needs sets of one size, so subsets are averaged."""
    size = min(len(made), len(real))
    generator = torch.Generator().manual_seed(0)

    def subset(rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=generator)[:size]]

    return fmean(float(poly_mmd(subset(real), subset(made))) for _ in range(50))
