"""Makes each separate defect of a set a reference of its own, and outlines those that have only a box."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor

from ..data.labels import Label
from ..data.masks import union
from ..data.photos import Box, Photo
from ..data.sets import DefectSet, RealDefect, digest, require_defect
from ..errors import InputError
from ..outlining import outline
from ..outlining.plain import PLAIN, distinctness
from .pieces import Piece, pieces
from .raster import onto, whole

FindOutline = Callable[[Photo, Box, Sequence[Box]], Tensor]
"""Takes a photo, a box and all the photo's boxes, and returns a mask on that box."""

_MOST_OF_A_PHOTO = 0.8


def _best_outline(photo: Photo, box: Box, others: Sequence[Box]) -> Tensor:
    return outline(photo, box, "auto", others)


@dataclass(frozen=True, eq=False, kw_only=True)
class SeparateDefect(RealDefect):
    """One defect of a photo, which lies in `box`. `on_photo` holds the photo's other labelled defects, of any type.

    An `outlined` one was labelled only by that box, and `distinctness` says how clearly anything stands out in it.
    """

    box: Box
    on_photo: Callable[[], Sequence[Piece]]
    outlined: bool = False
    distinctness: Callable[[], float] = lambda: 1.0

    @property
    def is_plain(self) -> bool:
        """Whether its box seems to hold nothing but good surface, which must not be pasted as a defect."""
        return self.distinctness() < PLAIN

    def all_defects(self, size: tuple[int, int]) -> Tensor:
        mask = torch.zeros(size, dtype=torch.bool)
        for box, piece in self.on_photo():
            mask[box] |= piece
        return mask


def separated(inputs: DefectSet, find_outline: FindOutline = _best_outline) -> DefectSet:
    """The same set, with a `SeparateDefect` for each label, and for each separate defect of a mask.

    A box is outlined when its defect is first read, since a job may use only a few of many.
    """
    by_photo: dict[str, list[Piece]] = defaultdict(list)

    def split(real: RealDefect) -> Iterator[SeparateDefect]:
        photo, mask = real.read()
        on_photo = by_photo[digest(photo.array)]
        for box, piece in pieces(require_defect(mask, "The defect's mask")):
            on_photo.append((box, piece))
            read = partial(_read_piece, real, box, piece)
            yield SeparateDefect(real.name, real.mask_name, read, real.digest, box=box, on_photo=on_photo.copy)

    defects = {}
    for kind, found in inputs.defects.items():
        defects[kind] = [
            one for real in found for one in (_by_label(real, kind, find_outline) if real.labels else split(real))
        ]
        if found and not defects[kind]:
            raise InputError(
                f"Every label of {kind!r} covers a crowd or nearly its whole photo, so it shows no one defect that "
                "could go elsewhere. Leave that type out with --types."
            )
    return replace(inputs, defects=defects)


def _read_piece(real: RealDefect, box: Box, piece: Tensor) -> tuple[Photo, Tensor]:
    photo = real.photo()
    return photo, onto(piece, box, whole(photo.size))


def filled(box: Box) -> Piece:
    """A whole box as a defect's place."""
    return box, torch.ones((), dtype=torch.bool).expand([side.stop - side.start for side in box])


def _is_one_defect(label: Label) -> bool:
    rows, columns = label.box
    share = (rows.stop - rows.start) * (columns.stop - columns.start) / (label.size[0] * label.size[1])
    return not label.coco.get("iscrowd") and not (label.is_box and share > _MOST_OF_A_PHOTO)


def _by_label(real: RealDefect, kind: str, find_outline: FindOutline) -> Iterator[SeparateDefect]:
    for label in real.labels:
        if label.kind == kind and _is_one_defect(label):
            read = _label_reader(real, label, find_outline)
            others = partial(_others, real, label)
            yield SeparateDefect(
                real.name,
                real.mask_name,
                read,
                real.digest,
                labels=real.labels,
                box=label.box,
                on_photo=others,
                outlined=label.is_box,
                distinctness=cache(partial(_distinctness, real, label)),
            )


def _distinctness(real: RealDefect, label: Label) -> float:
    """The quick threshold is good enough to choose by, so SAM sees only the boxes that are used."""
    if not label.is_box:
        return 1.0
    photo = real.photo()
    found = outline(photo, label.box, "threshold", [other.box for other in real.labels])
    return distinctness(photo, label.box, found)


def first_distinct(references: Sequence[RealDefect], order: Iterable[int]) -> int:
    """Return the first of these numbers whose reference is not plain. If they all are, return the least plain."""
    passed_over = {}
    for number in order:
        real = references[number]
        if not isinstance(real, SeparateDefect) or not real.is_plain:
            return number
        passed_over[number] = real.distinctness()
    return max(passed_over, key=lambda number: passed_over[number])


def _others(real: RealDefect, label: Label) -> list[Piece]:
    others = [other for other in real.labels if other is not label]
    return [filled(other.box) if other.is_box else (other.box, other.mask()[other.box]) for other in others]


def _label_reader(real: RealDefect, label: Label, find_outline: FindOutline) -> Callable[[], tuple[Photo, Tensor]]:
    @cache
    def piece() -> Tensor:
        if label.is_box:
            return find_outline(real.photo(), label.box, [other.box for other in real.labels])
        inside = label.mask()[label.box].clone()
        return inside if inside.any() else ~inside  # a sliver of a polygon may miss every pixel's centre

    return lambda: _read_piece(real, label.box, piece())


def with_outlines(inputs: DefectSet, find_outline: FindOutline) -> DefectSet:
    """The same set, whose masks have the outline of each defect in place of its filled box."""

    def outlined(real: RealDefect, kind: str) -> RealDefect:
        readers = [_label_reader(real, label, find_outline) for label in real.labels if label.kind == kind]
        return replace(real, read=lambda: (real.photo(), union(read()[1] for read in readers))) if real.boxes else real

    defects, set_aside = (
        {kind: [outlined(real, kind) for real in found] for kind, found in by_type.items()}
        for by_type in (inputs.defects, inputs.set_aside)
    )
    return replace(inputs, defects=defects, set_aside=set_aside)
