"""A whole evaluation. The libraries that it needs are an optional extra, so they are imported when it starts."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ..data.photos import Photo
from ..data.sets import DefectSet
from ..data.split import TRAIN
from ..errors import InputError
from . import detector, examples

MAX_STEPS, MIN_SIDE, MAX_SIDE = 100_000, 32, 2048
_LIBRARIES = ("matplotlib", "timm", "torchmetrics")
_FOUND = 0.1  # the least share of a real defect's pixels that must be marked
_CLASSIFIER_SHARE = 5  # detector steps for each of the classifier's


@dataclass(frozen=True)
class Protocol:
    """`side` is the longest that a photo may keep. Without `looks`, nothing is downloaded."""

    steps: int = 1500
    side: int = 256
    seed: int = 0
    looks: bool = True

    @property
    def total_steps(self) -> int:
        return self.steps + self.looks * (self.steps // _CLASSIFIER_SHARE)


@dataclass(frozen=True)
class Report:
    figures: dict[str, Any]
    chart: Photo
    missed: Photo

    def text(self) -> str:
        def shown(value: object) -> object:
            return ", ".join(f"{key} {item}" for key, item in value.items()) if isinstance(value, dict) else value

        lines = (
            f"{name}: {len(value) if isinstance(value, list) else shown(value)}" for name, value in self.figures.items()
        )
        return "\n".join(lines)


def require_libraries() -> None:
    if absent := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise InputError(f"Evaluating needs more libraries. With this Python, run: pip install {' '.join(absent)}")


def evaluate(
    folder: Path, photos: DefectSet, protocol: Protocol, device: torch.device, tick: Callable[[], object]
) -> Report:
    """Train on a generated dataset, and score on those of a checked set's photos that it was not made from."""
    require_libraries()
    from . import charts, perceptual, scores

    made = examples.generated(folder, protocol.side)
    real = examples.real(photos, protocol.side, made.digests, made.names)
    training = [example for example in made.examples if example.split == TRAIN]
    validation = [example for example in made.examples if example.split != TRAIN]
    if not any(example.defect for example in training):  # as in MVTec's layout
        training, validation = made.examples, []
    if protocol.looks:
        perceptual.require_network()

    network = detector.train(training, protocol.steps, protocol.seed, device, tick)
    logits = {
        example: detector.predict(network, example) for example in (*real, *validation[:: 1 + len(validation) // 200])
    }
    tuning = [example for example in validation if example in logits]
    chosen = any(example.defect for example in tuning)
    threshold = scores.best_threshold(tuning, [logits[example] for example in tuning]) if chosen else 0.0
    flawed = [example for example in real if example.defect]
    lost = [example for example in flawed if (logits[example][example.label] >= threshold).float().mean() < _FOUND]
    by_type = {}
    for kind in sorted({example.defect for example in flawed}):
        some = [example for example in real if example.defect in (kind, "")]
        by_type[kind] = round(scores.average_precision(some, [logits[example] for example in some]), 2)
    found = scores.score(real, [logits[example] for example in real])

    figures: dict[str, Any] = {}
    if protocol.looks:
        samples = [example for example in made.examples if example.defect]
        types = {example.defect for example in samples}
        if len(types) > 1 and (known := [example for example in flawed if example.defect in types]):
            steps = protocol.total_steps - protocol.steps
            found["type_accuracy"] = round(
                perceptual.type_accuracy(samples, known, steps, protocol.seed, device, tick), 2
            )
        figures = {**perceptual.realism_and_diversity(samples, flawed, device), "feature_network": perceptual.NETWORK}
    counts = {"real_defects": len(flawed), "real_good": len(real) - len(flawed), "trained_on": len(training)}
    figures = {**found, **figures, "pixel_ap_by_type": by_type, "missed": [one.name for one in lost], **counts}
    figures |= {"threshold": round(threshold, 3), "protocol": vars(protocol)}
    title = f"A U-Net trained on {len(training)} generated and good images, scored on {len(real)} real photos"
    shown = {name + f" ({perceptual.NETWORK})" * (name == "type_accuracy"): value for name, value in found.items()}
    pictures = charts.chart(shown, by_type, title), charts.missed([(one, logits[one] >= threshold) for one in lost])
    return Report(figures, *pictures)
