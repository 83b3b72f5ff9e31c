"""A picture of how the loss fell while tokens were learned."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import Tensor

from ...data import lettering

_PLOT_WIDTH = 512
_PANEL_HEIGHT = 200
_MARGIN = 24
_INK = (230, 230, 230)
_FAINT = (70, 70, 70)
_CURVE = (255, 170, 60)


def loss_plot(curves: Mapping[str, Sequence[float]]) -> Tensor:
    """Draw a panel for each curve. It shows a running mean, as one step's loss mostly reflects its timesteps."""
    image = Image.new("RGB", (_PLOT_WIDTH, _PANEL_HEIGHT * len(curves)), (32, 32, 32))
    draw = ImageDraw.Draw(image)
    for number, (name, losses) in enumerate(curves.items()):
        left, right = 3 * _MARGIN, _PLOT_WIDTH - _MARGIN
        top, bottom = number * _PANEL_HEIGHT + _MARGIN, (number + 1) * _PANEL_HEIGHT - _MARGIN
        span = 1 + len(losses) // 10
        mean = ndimage.uniform_filter1d(np.asarray(losses), span)
        draw.rectangle((left, top, right, bottom), outline=_FAINT)
        lettering.write(image, (left, top - 4), f"{name}: loss, as a running mean of {span}", _INK, anchor="lb")
        lettering.write(image, (right, bottom + 4), f"step {len(losses)}", _INK, anchor="rt")
        for value, height in ((mean.max(), top), (mean.min(), bottom)):
            lettering.write(image, (left - 6, height), f"{value:.4g}", _INK, anchor="rm")
        heights = np.interp(mean, (mean.min(), mean.max()), (bottom, top))
        draw.line(list(zip(np.linspace(left, right, len(mean)), heights, strict=True)), _CURVE, 2)
    return torch.from_numpy(np.array(image)) / 255
