"""Builds the parts of a defect set from tensors that are already in memory, such as a node's inputs."""

from collections.abc import Callable, Iterable
from functools import partial

from torch import Tensor

from .photos import Photo
from .sets import GoodPhoto, MaskFile, RealDefect

Keep = Callable[[Tensor], Photo]
"""Turns pixels into a photo: `Photo.of` if they are bound for a file, and `Photo.exact` if they stay in memory."""


def real_defects(photos: Iterable[Tensor], masks: Iterable[Tensor], keep: Keep, first: int = 1) -> list[RealDefect]:
    """Pair photos with their masks as real defects, whose names are numbered from `first`."""

    def read(pixels: Tensor, mask: Tensor) -> tuple[Photo, Tensor]:
        return keep(pixels.float().cpu()), mask

    return [
        RealDefect(f"defect photo {number}", f"defect mask {number}", partial(read, pixels, mask))
        for number, (pixels, mask) in enumerate(zip(photos, masks, strict=True), first)
    ]


def good_photos(photos: Iterable[Tensor], keep: Keep, first: int = 1) -> list[GoodPhoto]:
    """Wrap tensors as good photos, whose names are numbered from `first`."""

    def read(pixels: Tensor) -> Photo:
        return keep(pixels.float().cpu())

    return [GoodPhoto(f"good photo {number}", partial(read, pixels)) for number, pixels in enumerate(photos, first)]


def mask_files(masks: Iterable[Tensor], name: str) -> list[MaskFile]:
    """Wrap tensors as masks, which are called `name` and a number from 1."""
    return [MaskFile(f"{name} {number}", mask.clone) for number, mask in enumerate(masks, 1)]
