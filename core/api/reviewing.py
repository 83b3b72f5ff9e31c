"""Going back to a dataset's samples."""

import logging
from pathlib import Path

import torch

from ..data import archives, discarding, sharing
from ..data.manifest import MANIFEST
from ..data.masks import mask_png
from ..errors import InputError
from ..methods.interface import ModelKind
from ..pipeline.remake import StoredSample
from ..progress import on_terminal
from .common import AnyPath, load_checkpoint


@torch.inference_mode()
def remake(
    dataset: AnyPath,
    *,
    out: AnyPath,
    defect: str = "",
    index: int = 0,
    line: int = 0,
    checkpoint: AnyPath | None = None,
    cpu: bool = False,
) -> tuple[Path, Path]:
    """Make one sample of a dataset again, and return the files of its image and its label.

    A warning is logged if it differs from the dataset's own image.

    Args:
        dataset: A generated dataset, or its manifest.
        out: A new .png file. The label goes beside it, with "_mask" added to its name.
        defect: The sample's type. Empty is the first in the manifest.
        index: The sample's index among those of its type.
        line: The sample's line in the manifest, counting from 1, in place of `defect` and `index`.
        checkpoint: The model, if the name that the manifest has for it does not find it.
        cpu: Do not use a GPU.
    """
    image_file = Path(out)
    label_file = image_file.with_name(f"{image_file.stem}_mask.png")
    if image_file.suffix.lower() != ".png" or image_file.exists() or label_file.exists():
        raise InputError(f"Give --out a name that ends in .png, and is free both as {image_file} and as {label_file}.")
    stored = StoredSample.find(_folder(dataset), line, defect, index)
    loaded = None
    if stored.job.method.model is not ModelKind.NONE:
        loaded = load_checkpoint(str(checkpoint or stored.checkpoint_name), inpainting=stored.inpainting, cpu=cpu)
    with on_terminal() as progress:
        sample = stored.remake(loaded, progress)
    image_file.parent.mkdir(parents=True, exist_ok=True)
    image_file.write_bytes(sample.photo.png())
    label_file.write_bytes(mask_png(sample.label))
    if difference := stored.difference(sample):
        logging.getLogger("flawsmith").warning(difference)
    return image_file, label_file


def discard(dataset: AnyPath, *, defect: str, index: int) -> None:
    """Remove one sample from a dataset for good. The job's next run makes one with a new index in its place.

    Args:
        dataset: A generated dataset, or its manifest.
        defect: The sample's type.
        index: The sample's index among those of its type.
    """
    discarding.discard(_folder(dataset), defect, index)


def share(dataset: AnyPath, *, out: AnyPath) -> Path:
    """Write a zip archive of the part of a dataset that shows no real defect, and return its path.

    Args:
        dataset: A generated dataset, or its manifest.
        out: A new .zip file.
    """
    archive = Path(out)
    if archive.suffix.lower() != ".zip" or archive.exists():
        raise InputError(f"Give --out a name that ends in .zip and is free. {archive} is not one.")
    files = list(sharing.shareable_files(_folder(dataset)))
    archive.parent.mkdir(parents=True, exist_ok=True)
    try:
        with archive.open("wb") as file:
            file.writelines(archives.packed(archive.stem, files))
    except BaseException:
        archive.unlink(missing_ok=True)
        raise
    return archive


def _folder(dataset: AnyPath) -> Path:
    return Path(dataset).parent if Path(dataset).name == MANIFEST else Path(dataset)
