"""What a pretrained ResNet says: whether types can be told apart, how real the samples look, and how varied."""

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
_SIDE, _BATCH = 128, 16
_MOST = 200  # pictures of a type that KID compares, and of a cluster that diversity does
_MEAN, _SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def _network(**options: object) -> nn.Module:
    try:
        return timm.create_model(NETWORK, pretrained=True, **options)  # type: ignore[arg-type]
    except Exception as error:  # refusals and network faults have no common type
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{NETWORK} could not be downloaded from Hugging Face ({reason}). Go online, or score the detector alone."
        ) from error


def require_network() -> None:
    """So that a failed download shows before the long work."""
    _network()


def _close_up(example: Example) -> Tensor:
    """A square round the defect, twice as wide as it: in the whole frame, a small one would count for nothing."""
    top, left, bottom, right = bounds(example.label)
    half = max(bottom - top, right - left, 16)
    row, column = (top + bottom) // 2, (left + right) // 2
    crop = example.image[:, max(row - half, 0) : row + half, max(column - half, 0) : column + half] / 255
    return (F.interpolate(crop[None], (_SIDE, _SIDE), mode="bilinear", antialias=True)[0] - _MEAN) / _SPREAD


def type_accuracy(
    made: Sequence[Example],
    real: Sequence[Example],
    steps: int,
    seed: int,
    device: torch.device,
    tick: Callable[[], object],
) -> float:
    """Percent of real defects whose type is named by the network, once fine-tuned on generated ones."""
    types, rng = sorted({example.defect for example in made}), np.random.default_rng(seed)
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = _network(num_classes=len(types)).to(device)
        optimiser = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=steps + 1)
        for _ in range(steps):
            batch = [made[number] for number in rng.integers(len(made), size=_BATCH)]
            pixels = torch.stack([_close_up(one).rot90(int(rng.integers(4)), (1, 2)) for one in batch]).to(device)
            optimiser.zero_grad()
            F.cross_entropy(
                network(pixels), torch.tensor([types.index(one.defect) for one in batch], device=device)
            ).backward()
            optimiser.step()
            schedule.step()
            tick()
    network.eval()
    with torch.inference_mode():
        return 100 * fmean(types[int(network(_close_up(one)[None].to(device)).argmax())] == one.defect for one in real)


@torch.inference_mode()
def realism_and_diversity(made: Sequence[Example], real: Sequence[Example], device: torch.device) -> dict[str, float]:
    """KID x 100 against the real defects of each type, and the mean distance between samples of one reference.

    A figure is left out where no type, or no reference, has two pictures to compare.
    """
    network = _network(features_only=True).to(device).eval()

    def features(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Pooled last features, and all stages' as a vector whose squared distances are LPIPS's with equal weights."""
        pooled, perceptual = [], []
        for pixels in torch.stack([_close_up(example) for example in examples[:_MOST]]).split(_BATCH):
            maps = network(pixels.to(device))
            pooled.append(maps[-1].mean((2, 3)))
            coarse = [F.adaptive_avg_pool2d(F.normalize(one, dim=1), 4) for one in maps]
            perceptual.append(torch.cat([one.flatten(1) for one in coarse], dim=1) / (16 * len(maps)) ** 0.5)
        return torch.cat(pooled), torch.cat(perceptual)

    types, clusters, originals = defaultdict(list), defaultdict(list), defaultdict(list)
    for example in made:
        types[example.defect].append(example)
        clusters[example.defect, example.reference].append(example)
    for example in real:
        originals[example.defect].append(example)
    found = {
        "kid_x100": [
            100 * _kid(features(types[kind])[0], features(originals[kind])[0])
            for kind in types
            if min(len(types[kind]), len(originals[kind])) > 1
        ],
        "diversity": [float(F.pdist(features(some)[1]).square().mean()) for some in clusters.values() if len(some) > 1],
    }
    return {name: round(fmean(values), 3) for name, values in found.items() if values}


def _kid(made: Tensor, real: Tensor) -> float:
    """The estimate wants sets of one size, so it is averaged over subsets."""
    size, generator = min(len(made), len(real)), torch.Generator().manual_seed(0)

    def subset(rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=generator)[:size]]

    return fmean(float(poly_mmd(subset(real), subset(made))) for _ in range(50))
