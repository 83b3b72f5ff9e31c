"""Chooses the samples for a dataset's contact sheet, and reads them back as a detector will see them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image

from . import manifest, sheet
from .augment import Move
from .manifest import Line
from .masks import read_mask
from .photos import read_photo
from .sets import DefectSet


def strips(folder: Path, inputs: DefectSet) -> Iterator[Image.Image]:
    """Yield a strip for each of the first few samples of each type."""
    per_type = max(sheet.STRIPS // len(inputs.defects), 2)
    seen: Counter[str] = Counter()
    shown = []
    for line in manifest.lines(folder):
        seen[line["defect"]] += 1
        if seen[line["defect"]] <= per_type:
            shown.append(line)
    good = {photo.name: photo for photo in inputs.good}
    for line in sorted(shown, key=lambda line: line["defect"]):
        before = Move(**line.get("move", {})).photo(good[line["good"]].read())
        result = read_photo(folder / line["image"]), read_mask(folder / line["mask"])
        own_file = line.get("masks", {}).get(line["defect"])
        own = read_mask(folder / own_file) if own_file else None
        yield sheet.strip(_reference(inputs, line), before, result, f"{line['defect']} {line['index']}", own)


def _reference(inputs: DefectSet, line: Line) -> sheet.Labelled | None:
    """Return a sample's reference, with only the part of its mask that was used."""
    known = inputs.defects[line["defect"]]
    real = next((real for real in known if real.mask_name == line.get("reference_mask")), None)
    if real is None:
        return None
    photo, mask = real.read()
    if "reference_box" not in line:
        return photo, mask
    top, left, bottom, right = line["reference_box"]
    used = torch.zeros_like(mask)
    used[top:bottom, left:right] = mask[top:bottom, left:right]
    return photo, used
