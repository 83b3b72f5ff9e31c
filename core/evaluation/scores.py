"""Scores a detector's predictions on real photos."""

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
    """Return AP, AUROC and the best F1 for pixels and for images, and PRO for pixels, all in percent.

    Pixels are pooled over all photos. The image scores are left out unless there are good photos too.
    """
    predictions, truth = _pooled(examples, logits)
    found = {f"pixel_{name}": value for name, value in _ranking(predictions, truth).items()}
    found["pixel_pro"] = per_region_overlap(predictions, [example.label for example in examples])
    flawed = torch.tensor([bool(example.defect) for example in examples])
    if not flawed.all():
        peaks = torch.stack([_image_score(image_logits) for image_logits in logits])
        found |= {f"image_{name}": value for name, value in _ranking(peaks, flawed).items()}
    return {name: round(100 * value, 2) for name, value in found.items()}


def average_precision(examples: Sequence[Example], logits: Sequence[Tensor]) -> float:
    """Return the pixel AP in percent, with pixels pooled over all photos."""
    predictions, truth = _pooled(examples, logits)
    return 100 * float(metrics.binary_average_precision(_rescaled(predictions), truth.long(), validate_args=False))


def best_threshold(examples: Sequence[Example], logits: Sequence[Tensor]) -> float:
    """Return the logit at which pixel F1 is highest on these examples."""
    predictions, truth = _pooled(examples, logits)
    _, probability = _best_f1(predictions.double().sigmoid(), truth)
    return float(torch.logit(probability))


def per_region_overlap(predictions: Tensor, labels: Sequence[Tensor]) -> float:
    """Return PRO, from 0 to 1, for the predictions of all the labels' pixels in one flat tensor.

    PRO is the area under the curve of the mean share found of each connected defect, against the false-positive rate.
    A small defect therefore counts as much as a large one.
    """
    weights = []
    for label in labels:
        components, _ = ndimage.label(label.numpy(), np.ones((3, 3)))
        regions = components.ravel()
        areas = np.bincount(regions)
        weights.append((regions > 0) / areas[regions])
    ranked, order = predictions.sort(descending=True)
    weight = np.concatenate(weights)[order]
    last_of_ties = np.r_[np.diff(ranked.numpy()) != 0, True]

    def curve(steps: np.ndarray) -> np.ndarray:
        reached = steps.cumsum() / steps.sum()
        return np.r_[0, reached[last_of_ties]]

    overlap = curve(weight)
    false_positive_rate = curve(weight == 0)
    midpoints = (np.arange(1000) + 0.5) / 1000 * _PRO_LIMIT
    return float(np.interp(midpoints, false_positive_rate, overlap).mean())


def _image_score(logits: Tensor) -> Tensor:
    highest = logits.flatten().topk(min(_PEAK, logits.numel()))
    return highest.values.mean()


def _pooled(examples: Sequence[Example], logits: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the logits and the labels of all the photos' pixels, as two flat tensors."""
    predictions = torch.cat([image_logits.flatten() for image_logits in logits])
    truth = torch.cat([example.label.flatten() for example in examples])
    return predictions, truth


def _rescaled(predictions: Tensor) -> Tensor:
    """Rescale logits linearly to [0, 1]. Otherwise torchmetrics applies a sigmoid, which ties all confident ones."""
    return (predictions.double() - predictions.min()) / (predictions.max() - predictions.min() + 1e-9)


def _ranking(predictions: Tensor, truth: Tensor) -> dict[str, float]:
    """Return the scores that depend only on the order of the predictions."""
    rescaled = _rescaled(predictions)
    target = truth.long()
    f1_max, _ = _best_f1(rescaled, target)
    return {
        "ap": float(metrics.binary_average_precision(rescaled, target, validate_args=False)),
        "auroc": float(metrics.binary_auroc(rescaled, target, validate_args=False)),
        "f1_max": float(f1_max),
    }


def _best_f1(shares: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return the highest F1 of predictions in [0, 1], and the threshold that gives it."""
    precision, recall, thresholds = metrics.binary_precision_recall_curve(shares, truth.long(), validate_args=False)
    f1 = 2 * precision * recall / (precision + recall).clamp(min=1e-9)
    best, index = f1[:-1].max(0)  # the curve's last point has no threshold
    return best, thresholds[index]
