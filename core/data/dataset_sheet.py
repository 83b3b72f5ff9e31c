"""Reads a sample back as a detector will see it, beside its reference and the photo that it was drawn on."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ..errors import InputError
from . import manifest, sheet, stored
from .augment import Move
from .labels import Label
from .manifest import Line
from .masks import read_mask, union
from .photos import Photo, UnreadableError, read_photo


class Views(NamedTuple):
    """What `sheet.strip` shows. `result` has the new defects outlined, and `own` is those of the sample's own type.

    There is no `reference` if the dataset does not hold it.
    """

    reference: sheet.Labelled | None
    before: Photo
    result: sheet.Labelled
    own: Tensor | None


def views(folder: Path, line: Line, settings: Line | None = None) -> Views:
    """Return the views of the sample on a manifest line. Pass the dataset's `settings` if they are at hand."""
    settings = settings or manifest.settings(folder) or {}
    photo = read_photo(manifest.inside(folder, line["image"]))
    good = next((record for record in settings.get("good", ()) if record["name"] == line["good"]), None)
    if good is None:
        raise InputError(f"{folder} does not hold the photo {line['good']!r}. Restore its {manifest.SETTINGS}.")
    before = Move(**line.get("move", {})).photo(stored.good_photo(folder, good).read())
    labels = [Label.from_record(record) for record in line.get("labels", ())]
    if all(label.generated for label in labels):
        new = read_mask(manifest.inside(folder, line["mask"]))
        own_file = line.get("masks", {}).get(line["defect"])
        own = read_mask(manifest.inside(folder, own_file)) if own_file else None
    else:  # its masks also mark the real defects of the photo that it was drawn on
        new = union(label.mask() for label in labels if label.generated)
        own = union(label.mask() for label in labels if label.generated and label.kind == line["defect"])
    return Views(_reference(folder, settings, line), before, (photo, new), own)


def strips(folder: Path, settings: Line) -> Iterator[Image.Image]:
    """Yield a strip for each of the first few samples of each type."""
    per_type = max(sheet.STRIPS // len(settings["defects"]), 2)
    seen: Counter[str] = Counter()
    shown = []
    for line in manifest.lines(folder):
        seen[line["defect"]] += 1
        if seen[line["defect"]] <= per_type:
            shown.append(line)
    for line in sorted(shown, key=lambda line: line["defect"]):
        with suppress(UnreadableError):  # its owner may have taken the copies of the inputs away
            reference, before, result, own = views(folder, line, settings)
            yield sheet.strip(reference, before, result, f"{line['defect']} {line['index']}", own)


def _reference(folder: Path, settings: Line, line: Line) -> sheet.Labelled | None:
    """Return a sample's reference, with only the part of its mask that was used."""
    names = line.get("reference"), line.get("reference_mask")
    known = settings["defects"][line["defect"]]
    record = next((record for record in known if (record["name"], record["mask_name"]) == names), None)
    if record is None or not manifest.inside(folder, record["image"]).exists():
        return None
    real = stored.real_defect(folder, record, line["defect"])
    if "reference_outline" in line:
        return real.photo(), Label.from_record(line["reference_outline"]).mask()
    photo, mask = real.read()
    if "reference_box" not in line:
        return photo, mask
    top, left, bottom, right = line["reference_box"]
    used = torch.zeros_like(mask)
    used[top:bottom, left:right] = mask[top:bottom, left:right]
    return photo, used
