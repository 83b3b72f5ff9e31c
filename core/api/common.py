"""What the API's functions share."""

from os import PathLike
from typing import TYPE_CHECKING

from ..comfy.start import start as start_comfyui

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

AnyPath = str | PathLike[str]
DEFAULT_CHECKPOINT = "sd15"


def load_checkpoint(checkpoint: str, *, inpainting: bool, cpu: bool, lowvram: bool = False) -> "Checkpoint":
    start_comfyui(cpu=cpu, lowvram=lowvram)
    from ..comfy import checkpoints  # which cannot be imported before ComfyUI has been found

    return checkpoints.load(checkpoint, inpainting=inpainting)
