"""A whole evaluation. The libraries that it needs are an optional extra, so they are imported when it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.photos import Photo
from ..data.sets import DefectSet
from ..errors import InputError
from ..progress import Progress
from ..settings import MAX_SEED, Settings, setting
from . import detector, examples
from .examples import Example

_LIBRARIES = ("matplotlib", "timm", "torchmetrics")
_FOUND = 0.1  # the least share of a real defect's pixels that must be marked
_CLASSIFIER_SHARE = 5  # detector steps for each of the classifier's
_MAX_VALIDATION = 200  # about this many generated images set the threshold


class EvaluationConfig(Settings):
    steps: int = setting(1500, "The number of steps for which the detector is trained.", minimum=1, maximum=100_000)
    size: int = setting(
        256,
        "Larger photos are scaled down until their longer side has this many pixels. Raise it for tiny defects.",
        minimum=32,
        maximum=2048,
    )
    seed: int = setting(0, "Chooses the detector's first weights and its batches.", minimum=0, maximum=MAX_SEED)
    perceptual: bool = setting(
        True, "Also measure type accuracy, KID and diversity. This downloads a 47 MB ResNet once.", name="looks"
    )

    @property
    def classifier_steps(self) -> int:
        return self.steps // _CLASSIFIER_SHARE if self.perceptual else 0


@dataclass(frozen=True)
class Report:
    """An evaluation's figures, a chart of its scores, and a picture of the real defects that were missed."""

    figures: dict[str, Any]
    chart: Photo
    missed: Photo

    def text(self) -> str:
        """One line for each figure. A list is shown as its length."""
        lines = []
        for name, value in self.figures.items():
            if isinstance(value, list):
                value = len(value)
            elif isinstance(value, dict):
                value = ", ".join(f"{key} {item}" for key, item in value.items())
            lines.append(f"{name}: {value}")
        return "\n".join(lines)


def require_libraries() -> None:
    if absent := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise InputError(f"Evaluating needs more libraries. With this Python, run: pip install {' '.join(absent)}")


def evaluate(
    folder: Path, photos: DefectSet, config: EvaluationConfig, device: torch.device, progress: Progress
) -> Report:
    """Train on a generated dataset, and score on those of a checked set's photos that it was not made from."""
    require_libraries()
    from . import charts, perceptual, scores

    generated = examples.generated(folder, config.size)
    real = examples.real(photos, config.size, generated.digests)
    real_defects = [example for example in real if example.defect]
    training, validation = generated.sides()
    if config.perceptual:
        perceptual.require_network()

    progress.expect(config.steps + config.classifier_steps)
    network = detector.train(training, config.steps, config.seed, device, progress.step)
    logits = {example: detector.predict(network, example) for example in real}
    threshold = _threshold(network, validation)
    missed = [one for one in real_defects if (logits[one][one.label] >= threshold).float().mean() < _FOUND]
    headline = scores.score(real, list(logits.values()))
    by_type = _scores_by_type(logits)

    realism: dict[str, Any] = {}
    if config.perceptual:
        samples = generated.of_one_type()
        types = {example.defect for example in samples}
        known = [example for example in real_defects if example.defect in types]
        if len(types) > 1 and known:
            steps = config.classifier_steps
            accuracy = perceptual.type_accuracy(samples, known, steps, config.seed, device, progress.step)
            headline["type_accuracy"] = round(accuracy, 2)
        realism = {**perceptual.realism_and_diversity(samples, real_defects, device)}
        realism["feature_network"] = perceptual.NETWORK

    figures = {
        **headline,
        **realism,
        "pixel_ap_by_type": by_type,
        "missed": [example.name for example in missed],
        "real_defects": len(real_defects),
        "real_good": len(real) - len(real_defects),
        "trained_on": len(training),
        "trained_on_real": len(generated.references),
        "threshold": round(threshold, 3),
        "protocol": {"steps": config.steps, "side": config.size, "seed": config.seed, "looks": config.perceptual},
    }
    title = f"A U-Net trained on {len(training)} images of the dataset, scored on {len(real)} unseen real photos"
    if "type_accuracy" in headline:
        headline[f"type_accuracy ({perceptual.NETWORK})"] = headline.pop("type_accuracy")
    missed_picture = charts.missed([(example, logits[example] >= threshold) for example in missed])
    return Report(figures, charts.chart(headline, by_type, title), missed_picture)


def _threshold(network: detector.UNet, validation: Sequence[Example]) -> float:
    """The logit with the best F1 on the dataset's validation side, or 0 if that side has no defect."""
    from . import scores

    sample = validation[:: 1 + len(validation) // _MAX_VALIDATION]
    if not any(example.defect for example in sample):
        return 0.0
    return scores.best_threshold(sample, [detector.predict(network, example) for example in sample])


def _scores_by_type(logits: dict[Example, Tensor]) -> dict[str, float]:
    """Each type's pixel AP, over its own photos and the good ones."""
    from . import scores

    by_type = {}
    for kind in sorted({example.defect for example in logits if example.defect}):
        photos = [example for example in logits if example.defect in (kind, "")]
        by_type[kind] = round(scores.average_precision(photos, [logits[example] for example in photos]), 2)
    return by_type
