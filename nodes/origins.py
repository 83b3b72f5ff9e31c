"""Which good photo each image of a batch was drawn on, or is a moved copy of.

An IMAGE is a bare tensor, so this travels as an attribute of it. A node of another pack drops that.
"""

from collections.abc import Iterable

from torch import Tensor

from ..core.data.photos import Photo
from ..core.data.sets import digest

_ORIGINS = "flawsmith_origins"


def marked(images: Tensor, origins: Iterable[str]) -> Tensor:
    """Record the digest of each image's good photo on a new batch, and return that batch."""
    setattr(images, _ORIGINS, tuple(origins))
    return images


def recorded(images: Tensor) -> tuple[str, ...]:
    """Return what was recorded on a batch, which may be nothing."""
    return getattr(images, _ORIGINS, ())


def of_good(photos: Tensor) -> tuple[str, ...]:
    """Return the origins of good photos. One that is no moved copy is its own origin."""
    return recorded(photos) or tuple(digest(Photo.of(photo.float().cpu()).array) for photo in photos)


def drawn_on(images: Tensor, good_photos: Tensor, numbers: Iterable[int]) -> Tensor:
    """Mark a new batch of samples as drawn on the good photos with these numbers, and return it."""
    known = of_good(good_photos)
    return marked(images, (known[number] for number in numbers))
