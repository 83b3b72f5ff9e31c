"""The picture that the checks of the model work on."""

from torch import Tensor

from ..comfy.model import Checkpoint
from ..data import samples
from ..methods.windowed import Reference


def defect_window(checkpoint: Checkpoint) -> Tensor:
    """Return the pixels of the window round the sample defect, as a job would show it to this model."""
    (real,) = samples.sample_set().defects[samples.NAME]
    return Reference(checkpoint.model, checkpoint.vae, *real.read(), focus=True).pixels
