"""The direction of a surface's grain, such as brushing or grinding marks."""

import math

from kornia.filters import spatial_gradient
from torch import Tensor

from ..data.photos import Box, Photo, rgb

_COHERENT = 0.9  # the least agreement, from 0 to 1, among a surface's gradients for it to have a direction
_SMOOTH = (2 / 255) ** 2  # a gentle slope of light is no grain
_MAX_SIDE = 512


def grain_angle(photo: Photo, box: Box, hidden: Tensor | None = None) -> float | None:
    """The angle of the grain in one box of a photo, by its structure tensor, or None if it has no clear one.

    Pixels that `hidden`, a mask on that box, marks are left out.
    """
    stride = 1 + max(side.stop - side.start for side in box) // _MAX_SIDE
    rows, columns = (slice(side.start, side.stop, stride) for side in box)
    grey = rgb(photo.pixels((rows, columns))).mean(2)
    across, down = spatial_gradient(grey[None, None])[0, 0]
    if hidden is not None:
        shown = ~hidden[::stride, ::stride]
        across, down = across[shown], down[shown]
    cos = float((down**2 - across**2).mean())
    sin = float((2 * down * across).mean())
    energy = float((down**2 + across**2).mean())
    if not math.hypot(cos, sin) > _COHERENT * (energy + _SMOOTH):
        return None
    return math.atan2(sin, cos) / 2
