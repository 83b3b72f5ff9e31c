"""Pictures of a model's attention, for people to look at."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..comfy import autoencoder, reading
from ..comfy.model import Checkpoint, cell_side, window_side
from ..comfy.prompt import Phrase
from ..compositing.focus import frame_zoom, resize
from ..data.photos import rgb


def attention_pictures(
    checkpoint: Checkpoint, pixels: Tensor, phrase: Phrase, layer: int, at: float
) -> tuple[Tensor, Tensor]:
    """Return a word's heat map over a photo, and one layer's self-attention as three principal components.

    The model sees the whole frame, noised to the fraction `at` of its schedule.
    """
    model, _, vae = checkpoint
    size = pixels.shape[0], pixels.shape[1]
    zoom = frame_zoom(size, window_side(model, vae), cell_side(vae))
    view = resize(rgb(pixels), zoom.size).clamp(0, 1)
    soft_map, components = reading.attention_in(model, autoencoder.encode(vae, view[None]), phrase, layer, at)

    heat = resize(soft_map[..., None], size).clamp(0, 1)
    glow = (3 * heat - torch.arange(3)).clamp(0, 1)  # from black through red and yellow to white
    dimmed = 0.6 * rgb(pixels).mean(2, keepdim=True)
    heat_map = dimmed.lerp(glow, 0.7 * heat.sqrt())

    enlarged = F.interpolate(components.permute(2, 0, 1)[None], size, mode="nearest-exact")
    return heat_map, enlarged[0].permute(1, 2, 0)
