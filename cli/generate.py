"""`flawsmith generate`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from ..dataset.masks import read_mask
from ..dataset.photos import list_photos, read_photo
from ..dataset.writer import CONTACT_SHEET, DatasetWriter
from ..errors import InputError
from ..host.start import start
from ..methods.settings import DEFAULT, DRIFT
from ..synthesis.job import METHODS, Job, settings_for


@torch.inference_mode()
def generate(
    *,
    defect: Path,
    mask: Path,
    good: Path,
    name: str,
    thing: str,
    out: Path,
    count: int,
    seed: int,
    checkpoint: str,
    method: str = METHODS[0],
    steps: int = 0,
    ago_steps: int = DEFAULT.ago_steps,
    token_steps: int = DRIFT.tokens.steps,
    focus: bool = True,
    cpu: bool = False,
) -> None:
    """Every input is read, and so checked, before the model is loaded."""
    writer = DatasetWriter(out)
    reference = read_photo(defect).pixels
    label = read_mask(mask, reference.shape[:2])
    photos = _good_photos(good, [defect, mask])
    for file in photos[:count]:
        read_photo(file)
    job = Job(name, thing, seed, focus, settings_for(method, steps, ago_steps, token_steps))

    start(cpu=cpu)
    from ..host import checkpoints, model, progress
    from ..synthesis.synthesizer import Synthesizer

    loaded = checkpoints.load(checkpoint, inpainting=method == "driftremover")
    synthesizer = Synthesizer(loaded, reference, label, (read_photo(file).pixels for file in photos), job, count)
    sources = {
        "checkpoint": Path(checkpoint).name,
        "inpainting": model.is_inpainting(loaded.model),
        "reference": defect.name,
        "reference_mask": mask.name,
    }
    writer.show(reference, label, "reference")
    with closing(writer), progress.terminal_bar():
        for index in range(count):
            file = photos[index % len(photos)]
            photo = read_photo(file)
            try:
                sample = synthesizer.sample(index, photo.pixels)
            except InputError as error:
                raise InputError(f"{file.name}: {error} {writer.count} of {count} samples were written.") from error
            record = {"good": file.name, **sources, **job.record()}
            writer.add(index, replace(photo, pixels=sample.pixels), sample.label, record)
    print(f"Made {count} sample{'s' * (count > 1)}. Look at {out / CONTACT_SHEET}")


def _good_photos(good: Path, others: list[Path]) -> list[Path]:
    """A real defect on a "good" photo would go unlabelled, so the reference and its mask never count as good."""
    photos = [file for file in list_photos(good) if not (file.exists() and any(map(file.samefile, others)))]
    if not photos:
        raise InputError(f"{good} has no photo but the defect and its mask. Give photos of parts that have no defect.")
    return photos
