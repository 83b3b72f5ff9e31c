"""A detector's scores on real photos, in percent."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torchmetrics.functional import classification as metrics

from .examples import Example

_PRO_LIMIT = 0.3  # the false-positive rate up to which PRO is integrated
_PEAK = 16  # pixels whose mean is an image's score


def score(examples: Sequence[Example], logits: Sequence[Tensor]) -> dict[str, float]:
    """Pixels are pooled over all photos. Image-level scores need good photos too."""
    guesses, truth = _pooled(examples, logits)
    found = {f"pixel_{name}": value for name, value in _ranking(guesses, truth).items()}
    found["pixel_pro"] = per_region_overlap(guesses, [example.label for example in examples])
    flawed = torch.tensor([bool(example.defect) for example in examples])
    if not flawed.all():
        peaks = torch.stack([one.flatten().topk(min(_PEAK, one.numel())).values.mean() for one in logits])
        found |= {f"image_{name}": value for name, value in _ranking(peaks, flawed).items()}
    return {name: round(100 * value, 2) for name, value in found.items()}


def average_precision(examples: Sequence[Example], logits: Sequence[Tensor]) -> float:
    guesses, truth = _pooled(examples, logits)
    return 100 * float(metrics.binary_average_precision(_ranks(guesses), truth.long(), validate_args=False))


def best_threshold(examples: Sequence[Example], logits: Sequence[Tensor]) -> float:
    """The logit at which pixel F1 is highest on these examples."""
    guesses, truth = _pooled(examples, logits)
    return float(torch.logit(_best_f1(guesses.double().sigmoid(), truth)[1]))


def per_region_overlap(guesses: Tensor, labels: Sequence[Tensor]) -> float:
    """The area under the mean share found of each connected defect, so that a small one counts as a large one does."""
    weights = []
    for label in labels:
        regions = ndimage.label(label.numpy(), np.ones((3, 3)))[0].ravel()
        weights.append((regions > 0) / np.bincount(regions)[regions])
    ranked, order = guesses.sort(descending=True)
    weight, ends = np.concatenate(weights)[order], np.r_[np.diff(ranked.numpy()) != 0, True]
    overlap, false = (np.r_[0, (steps.cumsum() / steps.sum())[ends]] for steps in (weight, weight == 0))
    return float(np.interp((np.arange(1000) + 0.5) / 1000 * _PRO_LIMIT, false, overlap).mean())


def _pooled(examples: Sequence[Example], logits: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return torch.cat([one.flatten() for one in logits]), torch.cat([example.label.flatten() for example in examples])


def _ranks(guesses: Tensor) -> Tensor:
    """In [0, 1] and in the same order. torchmetrics would apply a sigmoid, which ties all confident guesses."""
    return (guesses.double() - guesses.min()) / (guesses.max() - guesses.min() + 1e-9)


def _ranking(guesses: Tensor, truth: Tensor) -> dict[str, float]:
    arguments = _ranks(guesses), truth.long()
    return {
        "ap": float(metrics.binary_average_precision(*arguments, validate_args=False)),
        "auroc": float(metrics.binary_auroc(*arguments, validate_args=False)),
        "f1_max": float(_best_f1(*arguments)[0]),
    }


def _best_f1(shares: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    precision, recall, thresholds = metrics.binary_precision_recall_curve(shares, truth.long(), validate_args=False)
    best, place = (2 * precision * recall / (precision + recall).clamp(min=1e-9))[:-1].max(0)
    return best, thresholds[place]
