"""Pictures for people to look at: a word's attention, a layer's self-attention, and a loss curve."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import Tensor

from ..comfy import reading
from ..comfy.model import Checkpoint, cell_side, window_side
from ..comfy.prompt import Phrase
from ..compositing.focus import frame_zoom, resize
from ..data.photos import rgb

_PLOT_WIDTH, _PANEL_HEIGHT, _MARGIN = 512, 200, 24
_INK, _FAINT, _CURVE = (230, 230, 230), (70, 70, 70), (255, 170, 60)


def attention_pictures(
    checkpoint: Checkpoint, pixels: Tensor, phrase: Phrase, layer: int, at: float
) -> tuple[Tensor, Tensor]:
    """The word's heat map over a photo, and the layer's PCA picture. The model sees the whole frame."""
    model, _, vae = checkpoint
    size = pixels.shape[:2]
    view = resize(rgb(pixels), frame_zoom(size, window_side(model, vae), cell_side(vae)).size).clamp(0, 1)
    soft, components = reading.attention_in(model, vae.encode(view[None]), phrase, layer, at)
    heat = resize(soft[..., None], (size[0], size[1])).clamp(0, 1)
    glow = (3 * heat - torch.arange(3)).clamp(0, 1)  # black, red, yellow, white
    overlay = (0.6 * rgb(pixels).mean(2, keepdim=True)).lerp(glow, 0.7 * heat.sqrt())
    return overlay, F.interpolate(components.permute(2, 0, 1)[None], size, mode="nearest-exact")[0].permute(1, 2, 0)


def loss_plot(curves: Mapping[str, Sequence[float]]) -> Tensor:
    """A panel for each curve, as a running mean: one step's loss mostly reflects the timesteps that it drew."""
    image = Image.new("RGB", (_PLOT_WIDTH, _PANEL_HEIGHT * len(curves)), (32, 32, 32))
    draw = ImageDraw.Draw(image)
    for number, (name, losses) in enumerate(curves.items()):
        left, right = 3 * _MARGIN, _PLOT_WIDTH - _MARGIN
        top, bottom = number * _PANEL_HEIGHT + _MARGIN, (number + 1) * _PANEL_HEIGHT - _MARGIN
        span = 1 + len(losses) // 10
        mean = ndimage.uniform_filter1d(np.asarray(losses), span)
        draw.rectangle((left, top, right, bottom), outline=_FAINT)
        draw.text((left, top - 4), f"{name}: loss, as a running mean of {span}", _INK, anchor="lb")
        draw.text((right, bottom + 4), f"step {len(losses)}", _INK, anchor="rt")
        for value, height in ((mean.max(), top), (mean.min(), bottom)):
            draw.text((left - 6, height), f"{value:.4g}", _INK, anchor="rm")
        heights = np.interp(mean, (mean.min(), mean.max()), (bottom, top))
        draw.line(list(zip(np.linspace(left, right, len(mean)), heights, strict=True)), _CURVE, 2)
    return torch.from_numpy(np.array(image)) / 255
