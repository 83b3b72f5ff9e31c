"""ComfyUI's progress bar, latent preview and Cancel button."""

import comfy.model_management
import comfy.utils
import latent_preview
from torch import Tensor

from ..data.photos import Photo
from ..progress import Progress
from .model import Model

_PREVIEW_SIDE = 512


def in_editor(model: Model | None = None, total: int = 0) -> Progress:
    """The running node's progress bar, which Cancel can stop. With a `model`, it also previews latents.

    The editor draws a preview in place of a node's own picture, even after the job, so such a node gives no `model`.
    """
    show_latent = None if model is None else latent_preview.prepare_callback(model, total)

    def show(done: int, total: int, preview: Tensor | None) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()
        if show_latent is None or preview is None:
            comfy.utils.ProgressBar(total).update_absolute(done)
        else:
            show_latent(done - 1, preview, preview, total)

    return Progress(total, show)


def end_on(progress: Progress, photo: Photo) -> None:
    """Preview a finished picture. The editor leaves a node's last preview on it, which would be a blurry latent."""
    comfy.utils.ProgressBar(progress.total).update_absolute(
        progress.done, preview=("JPEG", photo.image(), _PREVIEW_SIDE)
    )
