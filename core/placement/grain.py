"""The direction of a surface's grain, such as brushing or grinding marks."""

import math

import numpy as np
from torch import Tensor

from ..data.photos import Box, Photo, grey_of
from .raster import quantiles

# How well a surface's gradients must agree, from 0 to 1, for its grain to be clear, marked or faint.
CLEAR = 0.9
MARKED = 0.65
FAINT = 0.2

_SMOOTH = (2 / 255) ** 2  # a gentle slope of light is no grain
_MAX_SIDE = 512


def grain_angle(photo: Photo, box: Box, hidden: Tensor | None = None, least: float = CLEAR) -> float | None:
    """The angle of the grain in one box of a photo, by its structure tensor, or None if it is under `least`.

    Pixels that `hidden`, a mask on that box, marks are left out.
    """
    stride = 1 + max(side.stop - side.start for side in box) // _MAX_SIDE
    rows, columns = (slice(side.start, side.stop, stride) for side in box)
    grey = np.pad(grey_of(photo.pixels((rows, columns))).numpy(), 1, "edge") / 8
    # Sobel's operator is a difference along one axis, smoothed along the other.
    across, down = grey[:, 2:] - grey[:, :-2], grey[2:] - grey[:-2]
    across, down = across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    if hidden is not None:
        shown = ~hidden.numpy()[::stride, ::stride]
        across, down = across[shown], down[shown]
    if not across.size:
        return None
    # A few strong edges, such as the part's outline, must not outweigh its whole surface.
    magnitude = np.sqrt(across**2 + down**2)
    weight = np.minimum(quantiles(magnitude.ravel(), [0.9]) / np.maximum(magnitude, 1e-6), 1)
    across, down = weight * across, weight * down
    cos = float((down**2 - across**2).mean())
    sin = float((2 * down * across).mean())
    energy = float((down**2 + across**2).mean())
    if not math.hypot(cos, sin) > least * (energy + _SMOOTH):
        return None
    return math.atan2(sin, cos) / 2
