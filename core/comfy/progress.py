"""ComfyUI's progress bar, latent preview and Cancel button."""

import comfy.model_management
import comfy.utils
import latent_preview
from torch import Tensor

from ..progress import Progress
from .model import Model


def in_editor(model: Model | None = None, total: int = 0) -> Progress:
    """The running node's progress bar, which Cancel can stop. With a `model`, it also previews latents."""
    show_latent = None if model is None else latent_preview.prepare_callback(model, total)

    def show(done: int, total: int, preview: Tensor | None) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()
        if show_latent is None or preview is None:
            comfy.utils.ProgressBar(total).update_absolute(done)
        else:
            show_latent(done - 1, preview, preview, total)

    return Progress(total, show)
