"""Finds the good photo that a result was drawn on, by the pixels outside its label."""

from collections.abc import Sequence

from torch import Tensor

from ..data.photos import rgb
from .check import VISIBLE


def _distances(result: Tensor, label: Tensor, good: Sequence[Tensor]) -> list[float]:
    """Return each good photo's mean difference from the result, outside the label."""
    step = max(1, min(label.shape) // 128)
    outside = ~label[::step, ::step]
    pixels = rgb(result[::step, ::step])[outside]
    return [float((rgb(photo[::step, ::step])[outside] - pixels).abs().mean().nan_to_num()) for photo in good]


def origin(result: Tensor, label: Tensor, good: Sequence[Tensor], turn: int = 0) -> int:
    """Return the number of the good photo that is most like a result outside its label.

    Good photos are used in turn, so a tie goes to the one whose `turn` it is.
    """
    distances = _distances(result, label, good)
    return min(range(len(good)), key=lambda number: (distances[number], number != turn % len(good)))


def is_plainly_one(result: Tensor, label: Tensor, good: Sequence[Tensor]) -> bool:
    """Return whether a result looks the same as one of these different photos, and far less like every other."""
    nearest, *others = sorted(_distances(result, label, good))
    return nearest < VISIBLE and all(2 * nearest <= other for other in others)
