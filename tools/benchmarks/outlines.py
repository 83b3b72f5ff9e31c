"""`bench outlines`: how closely the outline found in a box matches the true mask, on sets in MVTec's layout."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ...core import outlining
from ...core.data.masks import read_mask
from ...core.data.photos import Box, Photo, read_photo
from ...core.errors import InputError
from ...core.placement.pieces import pieces

Half = Literal["tune", "report"]
Arm = Literal["box", "threshold", "sam"]

_SLACK = (0.10, 0.15)  # each side of a loose box moves out by a share of the box's size in this range
_MISSED = 0.2  # an outline with a lower IoU has missed its defect


@dataclass(frozen=True, eq=False)
class Case:
    """One separate defect: its true mask at the photo's size, its box, and every box on the photo."""

    set: str
    photo: Photo
    truth: Tensor
    box: Box
    boxes: Sequence[Box]

    def iou(self, found: Tensor) -> float:
        shared = int((found & self.truth[self.box]).sum())
        return shared / (int(found.sum()) + int(self.truth.sum()) - shared)


def cases(sets: Path, half: Half, *, loose: bool) -> Iterator[Case]:
    """Yield the defects of every other photo of each type, so that no photo is in both halves."""
    rng = np.random.default_rng(0)
    for folder in sorted(sets.glob("*/ground_truth/*/")):
        root = folder.parents[1]
        for file in sorted(folder.glob("*_mask.png"))[half == "report" :: 2]:
            photo = read_photo(root / "test" / folder.name / file.name.replace("_mask", ""))
            defects = pieces(read_mask(file, photo))
            boxes = [_loosened(tight, photo.size, rng) if loose else tight for tight, _ in defects]
            for (tight, piece), box in zip(defects, boxes, strict=True):
                truth = torch.zeros(photo.size, dtype=torch.bool)
                truth[tight] = piece
                yield Case(root.name, photo, truth, box, boxes)


def _loosened(box: Box, size: tuple[int, int], rng: np.random.Generator) -> Box:
    def widened(side: slice, limit: int) -> slice:
        before, after = (round(share * (side.stop - side.start)) for share in rng.uniform(*_SLACK, 2))
        return slice(max(side.start - before, 0), min(side.stop + after, limit))

    return widened(box[0], size[0]), widened(box[1], size[1])


def _outline(case: Case, arm: Arm) -> Tensor:
    if arm == "box":
        return torch.ones_like(case.truth[case.box])
    return outlining.outline(case.photo, case.box, arm, case.boxes)


def _figures(chosen: Sequence[Case], arm: Arm) -> dict[str, float]:
    by_set = defaultdict(list)
    start = time.perf_counter()
    for case in tqdm(chosen, arm, leave=False, disable=None):
        by_set[case.set].append(case.iou(_outline(case, arm)))
    seconds = time.perf_counter() - start
    ious = [iou for found in by_set.values() for iou in found]
    means = {name: fmean(found) for name, found in by_set.items()}
    return {
        **{name: round(mean, 3) for name, mean in means.items()},
        "all_defects": round(fmean(ious), 3),
        "mean_of_sets": round(fmean(means.values()), 3),
        "missed": sum(iou < _MISSED for iou in ious),
        "defects": len(ious),
        "seconds_a_box": round(seconds / len(ious), 3),
    }


def measure(sets: Path, arms: Sequence[Arm], half: Half) -> dict[str, dict[str, float]]:
    """Return each arm's mean IoU on each set, from tight and from loose boxes. The arm "box" fills the box."""
    results: dict[str, dict[str, float]] = {}
    for fit in ("tight", "loose"):
        chosen = list(cases(sets, half, loose=fit == "loose"))
        if not chosen:
            raise InputError(f"{sets} has no SET/ground_truth/TYPE/*_mask.png. Give the folder above the sets.")
        results |= {f"{arm}_{fit}": _figures(chosen, arm) for arm in arms}
    return results
