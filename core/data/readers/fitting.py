"""Makes sure that a label file's labels lie on their photo, and that its classes can be told apart."""

from collections import Counter
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from ...errors import InputError
from ..collection import DefectClass
from ..labels import Label
from ..photos import Header, Photo, upright

_FAR = 10  # times the photo's side


def drawn_size(stated: tuple[int, int] | None, header: Header | Photo, label_file: str, photo: str) -> tuple[int, int]:
    """Return the size of the picture that was labelled: the photo's own, or that before its EXIF rotation."""
    if stated is None or stated == header.size:
        return header.size
    if header.orientation > 4 and stated == header.size[::-1]:
        return stated
    raise InputError(
        f"{label_file} was drawn on a photo of {stated[1]} x {stated[0]}, but {photo} is "
        f"{header.size[1]} x {header.size[0]}. Use the photo that was labelled."
    )


def fitted(labels: Sequence[Label], header: Header | Photo) -> list[Label]:
    """Return the labels on the upright photo. Raise a `ValueError` for one that does not lie on it."""

    def turned(mask: Tensor) -> Tensor:
        return torch.from_numpy(upright(mask.numpy(), header.orientation))

    for label in labels:
        height, width = label.size
        left, top, right, bottom = label.xyxy
        is_near = all(abs(value) < _FAR * max(label.size) for value in label.xyxy)
        if not (
            is_near and left <= right and top <= bottom and left <= width and top <= height and min(right, bottom) >= 0
        ):
            raise ValueError(f"a label of {label.kind!r} lies outside its photo, which is {width} x {height}")
    return [one for label in labels for one in ([label] if label.size == header.size else label.moved(turned))]


def told_apart(
    classes: Sequence[DefectClass], numbers: Sequence[int], unused: Collection[int] = ()
) -> list[DefectClass]:
    """Add its number to the name of each class that shares its name with another, unless that one is `unused`."""
    pairs = list(zip(classes, numbers, strict=True))
    counts = Counter(one.name for one, number in pairs if number not in unused)
    return [
        one._replace(name=f"{one.name} {number}".strip()) if counts[one.name] > 1 or not one.name else one
        for one, number in pairs
    ]
