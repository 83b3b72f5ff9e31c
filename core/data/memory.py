"""A defect set whose pictures are in memory already."""

from collections.abc import Callable, Iterable
from functools import partial

from torch import Tensor

from .photos import Photo
from .sets import GoodPhoto, MaskFile, RealDefect

Keep = Callable[[Tensor], Photo]
"""`Photo.of` for what is bound for a file, and `Photo.exact` for what is not."""


def real_defects(photos: Iterable[Tensor], masks: Iterable[Tensor], keep: Keep, first: int = 1) -> list[RealDefect]:
    def read(pixels: Tensor, mask: Tensor) -> tuple[Photo, Tensor]:
        return keep(pixels.float().cpu()), mask

    pairs = enumerate(zip(photos, masks, strict=True), first)
    return [
        RealDefect(f"defect photo {number}", f"defect mask {number}", partial(read, *pair)) for number, pair in pairs
    ]


def good_photos(photos: Iterable[Tensor], keep: Keep, first: int = 1) -> list[GoodPhoto]:
    def read(pixels: Tensor) -> Photo:
        return keep(pixels.float().cpu())

    return [GoodPhoto(f"good photo {number}", partial(read, pixels)) for number, pixels in enumerate(photos, first)]


def mask_files(masks: Iterable[Tensor], name: str) -> list[MaskFile]:
    return [MaskFile(f"{name} {number}", mask.clone) for number, mask in enumerate(masks, 1)]
