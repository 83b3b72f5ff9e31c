"""Going back to a dataset's samples."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ..data.manifest import MANIFEST
from ..data.masks import mask_png
from ..errors import InputError
from ..methods.interface import ModelKind
from ..pipeline.remake import StoredSample
from ..progress import on_terminal
from .common import AnyPath, load_checkpoint

if TYPE_CHECKING:
    pass


@torch.inference_mode()
def remake(
    dataset: AnyPath, *, line: int, out: AnyPath, checkpoint: AnyPath | None = None, cpu: bool = False
) -> tuple[Path, Path]:
    """Make one sample of a dataset again, and return the files of its image and its label.

    Args:
        dataset: A generated dataset, or its manifest.
        line: The sample's line in the manifest, counting from 1.
        out: A new .png file. The label goes beside it, with "_mask" added to its name.
        checkpoint: The model, if the name that the manifest has for it does not find it.
        cpu: Do not use a GPU.
    """
    folder = Path(dataset).parent if Path(dataset).name == MANIFEST else Path(dataset)
    image_file = Path(out)
    label_file = image_file.with_name(f"{image_file.stem}_mask.png")
    if image_file.suffix.lower() != ".png" or image_file.exists() or label_file.exists():
        raise InputError(f"Give --out a name that ends in .png, and is free both as {image_file} and as {label_file}.")
    stored = StoredSample(folder, line)
    loaded = None
    if stored.job.method.model is not ModelKind.NONE:
        loaded = load_checkpoint(str(checkpoint or stored.checkpoint_name), inpainting=stored.inpainting, cpu=cpu)
    with on_terminal() as progress:
        sample = stored.remake(loaded, progress)
    image_file.parent.mkdir(parents=True, exist_ok=True)
    image_file.write_bytes(sample.photo.png())
    label_file.write_bytes(mask_png(sample.label))
    return image_file, label_file
