"""Splits a mask of places into its separate spots, each of which gets a defect of its own."""

from torch import Tensor

from ..errors import InputError
from .pieces import pieces
from .raster import onto, whole

MAX_SPOTS = 64


def spots(mask: Tensor, name: str) -> list[Tensor]:
    """Return a mask of the same size for each spot, largest first. The dashes of one line are one spot."""
    found = pieces(mask)
    if len(found) > MAX_SPOTS:
        raise InputError(f"{name} has {len(found)} separate spots, and the limit is {MAX_SPOTS}. Paint fewer.")
    return [onto(piece, box, whole(mask.shape)) for box, piece in found]
