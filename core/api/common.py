"""What the API's functions share."""

import logging
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ..comfy import start
from ..errors import InputError

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

AnyPath = str | PathLike[str]
DEFAULT_CHECKPOINT = "sd15"

_logger = logging.getLogger("flawsmith")


def load_checkpoint(
    checkpoint: str,
    *,
    inpainting: bool,
    cpu: bool,
    lowvram: bool = False,
    other_gpus: bool = False,
    log: Callable[[str], object] = _logger.info,
) -> "Checkpoint":
    """Load a model and say what it is. Without a GPU, a full-size one is refused unless `cpu` asks for that.

    `other_gpus` says that workers will run the model on GPUs of their own.
    """
    start.start(cpu=cpu, lowvram=lowvram)
    from ..comfy import checkpoints  # which cannot be imported before ComfyUI has been found

    if checkpoint != checkpoints.SANDBOX and not (cpu or other_gpus or start.has_gpu()):
        if checkpoint != checkpoints.SD15:
            checkpoints.locate(checkpoint)  # a wrong name is the first thing to put right
        raise InputError(
            f"PyTorch finds no GPU, and on a CPU the default settings take hours with {checkpoint}. "
            "Nothing of the model was downloaded or loaded. --method paste needs no model, and takes seconds. "
            f"{start.gpu_advice()} To use the CPU all the same, add --cpu."
        )
    loaded = checkpoints.load(checkpoint, inpainting=inpainting)
    log(checkpoints.description(Path(checkpoint).name, loaded))
    if inpainting and (caution := checkpoints.inpainting_caution(loaded)):
        _logger.warning(caution)
    return loaded
