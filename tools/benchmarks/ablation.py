"""DriftRemover's ablation: what the token, AAR and APO each do for labels and for looks, and what they cost."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor

from ...core.comfy import prompt
from ...core.comfy.inpainting import MaskedLatents
from ...core.comfy.model import Checkpoint, training_sigmas
from ...core.comfy.progress import Progress
from ...core.compositing.blend import MethodOutput
from ...core.compositing.check import visibly_changed
from ...core.methods.driftremover import textual_inversion as tokens
from ...core.methods.driftremover.equations import energies
from ...core.methods.driftremover.equations.textual_inversion import batches
from ...core.methods.driftremover.generator import DriftRemover
from ...core.methods.driftremover.guidance import Guide
from ...core.methods.driftremover.token_learning import defect_views
from ...core.methods.reference import Reference
from ...core.methods.settings import DriftRemoverConfig
from ...core.pipeline.job import Job
from .cases import Case

Scores = dict[str, list[float]]
_HELD_OUT_VIEWS, _HELD_OUT_BATCHES = 64, 40
_STRONG = 30.0


def iou(label: Tensor, changed: Tensor) -> float:
    """0 if both are empty: a sample with no defect is a failure."""
    return float((label & changed).sum() / (label | changed).sum().clamp(min=1))


def changed_region(drawing: MethodOutput) -> Tensor:
    """What visibly differs from the good window, anywhere in it. Attention plays no part in this."""
    change = drawing.generated - drawing.untouched
    return visibly_changed(change, torch.ones(change.shape[:2], dtype=torch.bool))


def pattern_distance(real: MaskedLatents, made: MaskedLatents) -> float:
    """KL(real, made) between the latent patches in their boxes, with no noise."""
    pattern = energies.Pattern.of(energies.patches(real.latents, real.cells))
    return float(energies.pattern_energy(pattern, energies.patches(made.latents, made.cells)))


def held_out_losses(checkpoint: Checkpoint, canvas: MaskedLatents, candidates: Sequence[Tensor]) -> list[float]:
    """Each token's denoising loss on the same draws of pictures, timesteps and noise."""
    draws = list(islice(batches(canvas.latents.shape, training_sigmas(checkpoint.model), 4, seed=1), _HELD_OUT_BATCHES))
    with tokens.objective(checkpoint.model, checkpoint.clip, canvas) as objective:
        return [fmean(float(objective.loss(batch, vectors)) for batch in draws) for vectors in candidates]


def score(checkpoint: Checkpoint, case: Case, settings: DriftRemoverConfig, count: int, seed: int) -> dict[str, Scores]:
    """Every arm gets the same boxes and seeds, and no sample is rejected."""
    model, clip, vae = checkpoint
    reference, *others = (Reference(model, vae, *flawed.read(), focus=True) for flawed in case.flawed)
    job = Job(case.object, seed, settings=settings)
    method = DriftRemover(checkpoint, case.inputs, job, Progress(model, 1))
    learned = method.learned[case.defect]
    held_out = defect_views(vae, others, _HELD_OUT_VIEWS, seed)
    arms: dict[str, tuple[prompt.Phrase, list[Guide]]] = {
        "word": (prompt.Phrase.of(clip, case.defect, case.defect), []),
        "token": (learned.defect, []),
        "aar": (learned.defect, [learned.refinement]),
        "strong_aar": (learned.defect, [replace(learned.refinement, descent=replace(settings.aar, strength=_STRONG))]),
        "apo": (learned.defect, [learned.pattern]),
        "both": (learned.defect, [learned.refinement, learned.pattern]),
    }
    scores: dict[str, Scores] = {arm: defaultdict(list) for arm in arms}
    losses = held_out_losses(checkpoint, held_out, [prompt.word_vectors(clip, case.defect), learned.vectors])
    scores["word"]["held_out_loss"], scores["token"]["held_out_loss"] = losses[:1], losses[1:]
    for task in case.tasks(reference, job, count):
        box = task.mask
        for arm, (phrase, guides) in arms.items():
            began = time.perf_counter()
            drawing = method.fill(task, case.defect, phrase, guides)
            scores[arm]["seconds"].append(time.perf_counter() - began)
            assert drawing.label is not None
            changed, made = changed_region(drawing), MaskedLatents.encode(vae, drawing.generated[None], box[None])
            scores[arm]["label_iou"].append(iou(drawing.label, changed))
            scores[arm]["box_iou"].append(iou(box, changed))
            scores[arm]["pattern_kl"].append(pattern_distance(held_out, made))
    return scores


@torch.inference_mode()
def measure(
    checkpoint: Checkpoint, cases: Sequence[Case], settings: DriftRemoverConfig, count: int, seed: int
) -> dict[str, object]:
    """`count` samples of each case. A change is from the token alone, sample by sample, with its standard error."""
    pooled: dict[str, Scores] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        scores = score(checkpoint, case, settings, count, seed)
        for arm, columns in scores.items():
            print(f"{case.defect:10}{arm:11}", _means(columns), flush=True)
            for name, values in columns.items():
                pooled[arm][name] += values

    def change(arm: str, name: str) -> list[float]:
        differences = np.subtract(pooled[arm][name], pooled["token"][name]).tolist()
        return [round(fmean(differences), 4), round(stdev(differences) / len(differences) ** 0.5, 4)]

    return {
        "samples": count * len(cases),
        **{arm: _means(columns) for arm, columns in pooled.items()},
        "aar_changes_iou": change("aar", "label_iou"),
        "strong_aar_changes_iou": change("strong_aar", "label_iou"),
        "apo_changes_kl": change("apo", "pattern_kl"),
        "guidance_cost": round(sum(pooled["both"]["seconds"]) / sum(pooled["token"]["seconds"]), 2),
    }


def _means(columns: Scores) -> dict[str, float]:
    return {name: round(fmean(values), 4) for name, values in columns.items()}
