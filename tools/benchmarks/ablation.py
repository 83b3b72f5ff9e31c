"""DriftRemover's ablation: what the token, AAR and APO each do for labels and for appearance, and what they cost."""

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
from ...core.comfy.guides import Guide
from ...core.comfy.inpainting import MaskedLatents
from ...core.comfy.model import Checkpoint, training_sigmas
from ...core.compositing.check import visibly_changed
from ...core.compositing.cutout import ModelOutput
from ...core.methods.driftremover import DriftRemover, textual_inversion
from ...core.methods.driftremover.config import DriftRemoverConfig
from ...core.methods.driftremover.equations import energies
from ...core.methods.driftremover.equations.textual_inversion import batches
from ...core.methods.driftremover.generator import DriftRemoverGenerator
from ...core.methods.driftremover.guidance import AttentionRefinement
from ...core.methods.driftremover.views import Views
from ...core.methods.windowed import Reference
from ...core.pipeline.pipeline import requests_for
from .cases import Case

Scores = dict[str, list[float]]
_HELD_OUT_VIEWS, _HELD_OUT_BATCHES = 64, 40
_STRONG = 30.0


def iou(label: Tensor, changed: Tensor) -> float:
    """The intersection over union. It is 0 if both are empty, since a sample with no defect is a failure."""
    return float((label & changed).sum() / (label | changed).sum().clamp(min=1))


def changed_region(output: ModelOutput) -> Tensor:
    """What visibly differs from the good window, anywhere in it. Attention plays no part in this."""
    change = output.generated - output.untouched
    return visibly_changed(change, torch.ones(change.shape[:2], dtype=torch.bool))


def pattern_distance(real: MaskedLatents, made: MaskedLatents) -> float:
    """KL(real, made) between the latent patches in their boxes, with no noise."""
    pattern = energies.Pattern.of(energies.patches(real.latents, real.cells))
    return float(energies.pattern_energy(pattern, energies.patches(made.latents, made.cells)))


def held_out_losses(checkpoint: Checkpoint, pictures: MaskedLatents, candidates: Sequence[Tensor]) -> list[float]:
    """Each token's denoising loss on the same draws of pictures, timesteps and noise."""
    draws = list(
        islice(batches(pictures.latents.shape, training_sigmas(checkpoint.model), 4, seed=1), _HELD_OUT_BATCHES)
    )
    with textual_inversion.objective(checkpoint.model, checkpoint.clip, pictures) as objective:
        return [fmean(float(objective.loss(batch, vectors)) for batch in draws) for vectors in candidates]


def score(checkpoint: Checkpoint, case: Case, config: DriftRemoverConfig, count: int, seed: int) -> dict[str, Scores]:
    """Score one case. Every arm gets the same boxes and seeds, and no sample is rejected."""
    model, clip, vae = checkpoint
    job = case.job(DriftRemover(config), seed)
    generator = DriftRemoverGenerator(config, job.setup(checkpoint))
    aar, apo = generator.guides(case.defect)
    assert isinstance(aar, AttentionRefinement)
    token = generator.phrase(case.defect)
    others = [Reference(model, vae, *flawed.read(), focus=True) for flawed in case.flawed[1:]]
    held_out = Views.of_defects(vae, others, _HELD_OUT_VIEWS, seed).encoded
    arms: dict[str, tuple[prompt.Phrase, list[Guide]]] = {
        "word": (prompt.Phrase.of(clip, case.defect, case.defect), []),
        "token": (token, []),
        "aar": (token, [aar]),
        "strong_aar": (token, [replace(aar, descent=config.aar.changed(strength=_STRONG))]),
        "apo": (token, [apo]),
        "both": (token, [aar, apo]),
    }
    scores: dict[str, Scores] = {arm: defaultdict(list) for arm in arms}
    candidates = [prompt.word_vectors(clip, case.defect), generator.tokens[case.defect].defect.vectors]
    for arm, loss in zip(("word", "token"), held_out_losses(checkpoint, held_out, candidates), strict=True):
        scores[arm]["held_out_loss"].append(loss)
    for plan in case.plans(job, count):
        (request,) = requests_for(plan)
        window = generator.cutout(request).model_input(request.seed)
        box = window.mask
        for arm, (phrase, guides) in arms.items():
            began = time.perf_counter()
            (output,) = generator.fill([window], phrase, guides)
            scores[arm]["seconds"].append(time.perf_counter() - began)
            assert output.label is not None
            changed = changed_region(output)
            made = MaskedLatents.encode(vae, output.generated[None], box[None])
            scores[arm]["label_iou"].append(iou(output.label, changed))
            scores[arm]["box_iou"].append(iou(box, changed))
            scores[arm]["pattern_kl"].append(pattern_distance(held_out, made))
    return scores


@torch.inference_mode()
def measure(
    checkpoint: Checkpoint, cases: Sequence[Case], config: DriftRemoverConfig, count: int, seed: int
) -> dict[str, object]:
    """Score `count` samples of each case. A change is measured from the token alone, and has a standard error."""
    pooled: dict[str, Scores] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        scores = score(checkpoint, case, config, count, seed)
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
