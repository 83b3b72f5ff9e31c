"""The direction of a surface's grain, such as brushing or grinding marks."""

import math

from kornia.filters import spatial_gradient
from torch import Tensor

from ..data.photos import Box, Photo, rgb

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
    grey = rgb(photo.pixels((rows, columns))).mean(2)
    across, down = spatial_gradient(grey[None, None])[0, 0]
    if hidden is not None:
        shown = ~hidden[::stride, ::stride]
        across, down = across[shown], down[shown]
    if not across.numel():
        return None
    # A few strong edges, such as the part's outline, must not outweigh its whole surface.
    magnitude = across.hypot(down)
    weight = (magnitude.flatten().quantile(0.9) / magnitude.clamp(min=1e-6)).clamp(max=1)
    across, down = weight * across, weight * down
    cos = float((down**2 - across**2).mean())
    sin = float((2 * down * across).mean())
    energy = float((down**2 + across**2).mean())
    if not math.hypot(cos, sin) > least * (energy + _SMOOTH):
        return None
    return math.atan2(sin, cos) / 2
