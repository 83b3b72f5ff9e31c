"""Deciding, without a model, what a sample is to be: its good photo, its references and its target masks."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..data.augment import Augmentation, Move
from ..data.masks import fit
from ..data.photos import Photo
from ..data.sets import DefectSet
from ..errors import InputError
from .config import Placement
from .outline import Outline
from .part import View
from .search import Search, TargetMask
from .shapes import perlin_blob, scratch
from .surroundings import AllowedRegion, SurfaceMap, Surroundings

_TRIES_ON_FIRST_PHOTO = 6
_KEPT_REFERENCES = 16
_DRAWN_SHAPES = {"perlin": perlin_blob, "scratch": scratch}


class NoRoomError(InputError):
    """A defect did not fit. Another photo, or another draw of its shape, may still have room."""


class Try(NamedTuple):
    """One try at sample `number` of the type `defect`."""

    defect: str
    number: int
    attempt: int = 0


class Target(NamedTuple):
    """One new defect: the number of its real one, its mask, and the seed for drawing it."""

    reference: int
    mask: TargetMask
    seed: int


@dataclass(frozen=True, eq=False)
class Plan:
    """What one try is to draw. `photo` is good photo number `good`, after `move`.

    `repeat` says that other tries have this very photo and mask too.
    """

    key: Try
    good: int
    move: Move
    photo: Photo
    targets: Sequence[Target]
    repeat: bool

    def mask(self) -> Tensor:
        """All the target masks, on the whole photo."""
        mask = torch.zeros(self.photo.size, dtype=torch.bool)
        for target in self.targets:
            mask[target.mask.box] |= target.mask.mask
        return mask


class _Stream(IntEnum):
    """Each kind of choice has its own random numbers, so that changing one setting leaves the other choices alone."""

    MOVE = 0
    SHAPE = 1
    PLACE = 2
    REFERENCE = 3


class _MovedPhoto:
    """A good photo after its move. What placement works out about it is kept for the next defect."""

    def __init__(self, photo: Photo, allowed: Tensor | None) -> None:
        self.photo = photo
        self.allowed = allowed
        self._surfaces: dict[bytes | None, SurfaceMap] = {}

    @cached_property
    def view(self) -> View:
        return View.of(self.photo)

    def surfaces(self, surroundings: Surroundings) -> Iterator[SurfaceMap]:
        """A map for each reading of where the part is, the likeliest first."""
        for part in surroundings.parts(self.view):
            key = None if part is None else part.tobytes()
            if key not in self._surfaces:
                self._surfaces[key] = SurfaceMap(self.view, part)
            yield self._surfaces[key]


class Planner:
    """Makes plans. A plan depends only on these arguments and its own key, and not on the order of the work.

    Samples take the good photos in turn, or only those whose numbers are `usable`.
    With `boxed`, each target mask is the box round its shape.
    """

    def __init__(
        self,
        inputs: DefectSet,
        placement: Placement | None = None,
        augmentation: Augmentation | None = None,
        *,
        seed: int = 0,
        boxed: bool = False,
        usable: Sequence[int] | None = None,
    ) -> None:
        self._inputs = inputs
        self._placement = placement or Placement()
        self._placement.require(len(inputs.shapes))
        self._augmentation = augmentation or Augmentation()
        self._seed = seed
        self._boxed = boxed or self._placement.shape == "box"
        self._usable = usable or range(len(inputs.good))
        self._likenesses = cache(self._read_likenesses)
        self._reference = lru_cache(_KEPT_REFERENCES)(self._read_reference)
        self._moved_photo = lru_cache(1)(self._read_moved_photo)

    def plan(self, key: Try) -> Plan:
        good = self.good_photo(key)
        move = self._augmentation.draw(self._rng(key, _Stream.MOVE))
        moved = self._moved_photo(good, move)
        targets: list[Target] = []
        for position in range(self._placement.per_image):
            reference, outline = self._shape(key, position)
            rng = self._rng(key, _Stream.PLACE, position)
            if self._placement.stays_in_place:
                mask = self._in_place(key, position, move, moved)
            else:
                taken = [target.mask for target in targets]
                mask = self._search(outline, key.defect, reference, moved, taken, rng)
            if mask is None:
                raise NoRoomError(self._explain_no_room(key.defect, reference, good, moved))
            targets.append(Target(reference, mask, int(rng.integers(2**63))))
        return Plan(key, good, move, moved.photo, targets, self._is_repeat(key))

    def examples(self, count: int) -> Iterator[Plan]:
        """The first tries at the first samples. Those with no room are left out, unless none has any."""
        keys = [Try(defect, number) for number in range(count) for defect in self._inputs.defects][:count]
        errors = []
        for key in keys:
            try:
                yield self.plan(key)
            except NoRoomError as error:
                errors.append(error)
        if len(errors) == len(keys):
            raise errors[0]

    def good_photo(self, key: Try) -> int:
        """The number of a try's good photo. A sample that keeps failing moves on to the next photos."""
        photos_skipped = max(0, key.attempt + 1 - _TRIES_ON_FIRST_PHOTO)
        if self._placement.stays_in_place:
            photos_skipped = 0  # the user may have drawn this sample's mask for this very photo
        return self._usable[(key.number + photos_skipped) % len(self._usable)]

    def first_reference(self, key: Try) -> int:
        """The number of the real defect that a try draws first. It costs far less than the whole plan."""
        if len(self._inputs.defects[key.defect]) == 1:
            return 0
        reference, _ = self._shape(key, 0)
        return reference

    def _rng(self, key: Try, stream: _Stream, *position: int) -> Generator:
        defect = zlib.crc32(key.defect.encode(errors="replace"))
        spawn_key = (defect, key.number, key.attempt, stream.value, *position)
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=spawn_key))

    def _is_repeat(self, key: Try) -> bool:
        """Only seed 0's first tries, until photos and masks come round again, are taken as new."""
        if not self._placement.stays_in_place:
            return False
        first_round = max(len(self._usable), len(self._inputs.shapes))
        return self._seed != 0 or key.attempt > 0 or key.number >= first_round

    def _shape(self, key: Try, position: int) -> tuple[int, Outline | None]:
        """Choose a target's reference and outline. The outline is None if it is the reference's own."""
        # Every reference comes up once in each round, in an order that does not keep step with the good photos.
        count = len(self._inputs.defects[key.defect])
        round_number, turn = divmod(key.number, count)
        order = self._rng(key._replace(number=round_number), _Stream.REFERENCE, position).permutation(count)
        reference = int(order[turn])
        if self._placement.shape in ("reference", "box"):
            return reference, None
        if draw_shape := _DRAWN_SHAPES.get(self._placement.shape):
            real_outline, _ = self._reference(key.defect, reference)
            outline = draw_shape(real_outline, self._rng(key, _Stream.SHAPE, position))
        else:
            outline = Outline(self._users_mask(key, position))
        most_alike = (self._likenesses(key.defect) - outline.likeness).norm(dim=1).argmin()
        return int(most_alike), outline

    def _users_mask(self, key: Try, position: int) -> Tensor:
        """The user's masks are used in turn.

        As many masks as photos are kept as pairs. Otherwise each round shifts them by one, so all meet every photo.
        """
        masks = self._inputs.shapes
        paired = len(masks) == len(self._usable)
        shift = 0 if paired else key.number // math.lcm(len(masks), len(self._usable))
        return masks[(key.number * self._placement.per_image + position + shift) % len(masks)].read()

    def _in_place(self, key: Try, position: int, move: Move, moved: _MovedPhoto) -> TargetMask | None:
        mask = move.mask(fit(self._users_mask(key, position), moved.photo.size, "A target mask"))
        if moved.allowed is not None:
            mask = mask & moved.allowed
        return TargetMask.in_place(mask) if mask.any() else None

    def _search(
        self,
        outline: Outline | None,
        defect: str,
        reference: int,
        moved: _MovedPhoto,
        taken: Sequence[TargetMask],
        rng: Generator,
    ) -> TargetMask | None:
        real_outline, surroundings = self._reference(defect, reference)
        search_in = partial(
            Search, outline or real_outline, boxed=self._boxed, variety=self._placement.size_variety, taken=taken
        )
        if moved.allowed is not None:
            return search_in(AllowedRegion.of_mask(moved.allowed)).run(rng) if moved.allowed.any() else None
        for surface in moved.surfaces(surroundings):
            search = search_in(surface.room)
            if self._placement.where == "same_place":
                unlikeness = partial(surroundings.unlikeness, surface)
                search = replace(search, likeness=unlikeness, overhangs=surroundings.overhangs)
            if mask := search.run(rng):
                return mask
        return None

    def _explain_no_room(self, defect: str, reference: int, good: int, moved: _MovedPhoto) -> str:
        name = self._inputs.good[good].name
        if self._placement.stays_in_place:
            return f"{name}: The target mask lies outside the allowed region, or was moved off the photo."
        outline, _ = self._reference(defect, reference)
        rows, columns = outline.mask.shape
        start = f"{name}: The defect ({columns} x {rows} px) does not fit"
        if self._placement.per_image > 1:
            start += f" {self._placement.per_image} times"
        if moved.allowed is not None:
            return f"{start} in the allowed region, even at half size. Paint a larger region."
        height, width = moved.photo.size
        return (
            f"{start} on the part in this {width} x {height} photo, even at half size. "
            "Use photos taken at the same scale, and a mask that marks only the defect."
        )

    def _read_reference(self, defect: str, number: int) -> tuple[Outline, Surroundings]:
        photo, mask = self._inputs.defects[defect][number].read()
        outline = Outline(mask)
        return outline, Surroundings(photo, mask, outline)

    def _read_likenesses(self, defect: str) -> Tensor:
        masks = (real.read()[1] for real in self._inputs.defects[defect])
        return torch.stack([Outline(mask).likeness for mask in masks])

    def _read_moved_photo(self, number: int, move: Move) -> _MovedPhoto:
        good = self._inputs.good[number]
        photo = good.read()
        allowed = good.allowed_on(photo)
        return _MovedPhoto(move.photo(photo), None if allowed is None else move.mask(allowed))
