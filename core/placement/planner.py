"""Deciding, without a model, what a sample is to be: its good photo, its references and its target masks."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from ..data.augment import Augmentation, Move
from ..data.instances import GAP
from ..data.labels import Label
from ..data.masks import fit
from ..data.photos import Photo
from ..data.sets import DefectSet, GoodPhoto
from ..data.split import TRAIN, VAL, held_references
from ..errors import InputError
from . import explaining
from .config import Placement
from .outline import Outline
from .raster import grown
from .references import SeparateDefect, first_distinct
from .search import Failure, Search, TargetMask
from .shapes import perlin_blob, scratch
from .spots import UsersMasks
from .surroundings import Surroundings

_TRIES_ON_FIRST_PHOTO = 6
_PHOTOS_PER_TRY = 32  # a try whose photo has no place for its defects looks at others, up to this many in all
_KEPT_REFERENCES = 4
_A_FEW = 3
_MOST_PASSED_OVER = 64
_DRAWN_SHAPES = {"perlin": perlin_blob, "scratch": scratch}


class NoRoomError(InputError):
    """A defect found no place. `skipped` numbers the good photos that were tried, and others may still have one."""

    def __init__(self, message: str, skipped: Sequence[int]) -> None:
        super().__init__(message)
        self.skipped = skipped


class Try(NamedTuple):
    """One try at sample `number` of the type `defect`."""

    defect: str
    number: int
    attempt: int = 0


class Target(NamedTuple):
    """One new defect: its type, the number of its real one, its mask, and the seed for drawing it."""

    defect: str
    reference: int
    mask: TargetMask
    seed: int


@dataclass(frozen=True, eq=False)
class Plan:
    """What one try is to draw. `photo` is good photo number `good`, after `move`.

    `repeat` says that other tries have this very photo and mask too.
    `skipped` numbers the good photos that were tried first, and had no place.
    `carried` are the labels of the real defects that the photo shows, after the move.
    """

    key: Try
    good: int
    move: Move
    photo: Photo
    targets: Sequence[Target]
    repeat: bool
    skipped: Sequence[int]
    carried: Sequence[Label] = ()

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
    TYPES = 4
    PHOTOS = 5
    ORDER = 6
    STAND_INS = 7


class _MovedPhoto(NamedTuple):
    """A good photo with its allowed region and its labels, after their move."""

    good: GoodPhoto
    photo: Photo
    allowed: Tensor | None
    labels: Sequence[Label]


class Planner:
    """Makes plans. A plan depends only on these arguments and its own key, and not on the order of the work.

    `inputs` must have been `separated`.
    Samples share out the good photos evenly, or only the `usable` ones, which maps their numbers to their splits.
    With `in_turn`, and with masks that stay in place, they take the photos in their given order.
    With `boxed`, each target mask is the box round its shape.
    With `balancing`, a type is drawn first on those photos that add the fewest labels of other types.
    """

    def __init__(
        self,
        inputs: DefectSet,
        placement: Placement | None = None,
        augmentation: Augmentation | None = None,
        *,
        seed: int = 0,
        boxed: bool = False,
        usable: Mapping[int, str] | None = None,
        in_turn: bool = False,
        balancing: bool = False,
    ) -> None:
        self._inputs = inputs
        self._placement = placement or Placement()
        self._placement.require(len(inputs.shapes))
        self._augmentation = augmentation or Augmentation()
        self._seed = seed
        self._boxed = boxed or self._placement.shape == "box"
        self._splits = usable or dict.fromkeys(range(len(inputs.good)), TRAIN)
        self._usable = list(self._splits)
        self._held = held_references(inputs, self._splits.values())
        self._references_of = cache(self._make_references_of)
        self._in_turn = in_turn or self._placement.stays_in_place
        self._balancing = balancing
        self._users = UsersMasks(inputs.shapes, len(self._usable), self._placement.per_image)
        self._photo_order = cache(self._make_photo_order)
        self._likenesses = cache(self._read_likenesses)
        self._reference = lru_cache(_KEPT_REFERENCES)(self._read_reference)
        self._moved_photo = lru_cache(1)(self._read_moved_photo)

    def plan(self, key: Try) -> Plan:
        """Plan a try on its good photo or, if that has no place for it, on another."""
        move = self._augmentation.draw(self._rng(key, _Stream.MOVE))
        skipped: list[int] = []
        explanations = []
        for good in self._good_photos(key):
            moved = self._moved_photo(good, move)
            in_place = self._placement.stays_in_place
            targets = self._targets_in_place(key, move, moved) if in_place else self._targets(key, moved)
            if not isinstance(targets, str):
                return Plan(key, good, move, moved.photo, targets, self._is_repeat(key), skipped, moved.labels)
            skipped.append(good)
            explanations.append(targets)
        raise NoRoomError(explanations[0], skipped)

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
        """The good photo that a try looks at first. A sample that keeps failing moves on to the next photos."""
        photos_skipped = max(0, key.attempt + 1 - _TRIES_ON_FIRST_PHOTO)
        if self._placement.stays_in_place:
            photos_skipped = 0  # the user may have drawn this sample's mask for this very photo
        order = self._photo_order(key.defect)
        return order[(key.number + photos_skipped) % len(order)]

    def first_reference(self, key: Try) -> int:
        """The number of the real defect that a try draws first. It costs far less than the whole plan."""
        if len(self._inputs.defects[key.defect]) == 1:
            return 0
        reference, _ = self._shape(key, key.defect, 0)
        return reference

    def _make_photo_order(self, defect: str) -> Sequence[int]:
        """Shuffle the photos anew for each type, since folders are often sorted by batch or by colour.

        The splits keep their turns, so that even a short job has samples in each.
        """
        if self._in_turn:
            return self._usable
        waiting: dict[str, list[int]] = defaultdict(list)
        for number in self._rng(Try(defect, 0), _Stream.ORDER).permutation(self._usable).tolist():
            waiting[self._splits[number]].append(number)
        order = [waiting[split].pop() for split in self._splits.values()]
        return self._least_labelled(order, defect) if self._balancing else order

    def _least_labelled(self, numbers: Sequence[int], defect: str) -> list[int]:
        """Keep the photos with no labels if there are a few, or else the third that have the fewest of other types."""
        labels = {number: self._inputs.good[number].labels for number in numbers}
        bare = [number for number in numbers if not labels[number]]
        if len(bare) >= _A_FEW:
            return bare
        foreign = {number: sum(label.kind != defect for label in labels[number]) for number in numbers}
        most = sorted(foreign.values())[(len(numbers) - 1) // 3]
        return [number for number in numbers if foreign[number] <= most]

    def _good_photos(self, key: Try) -> Iterator[int]:
        """A try's own good photo, and then others at random, to share a skipped one's samples."""
        first = self.good_photo(key)
        yield first
        if not self._placement.stays_in_place:
            others = [number for number in self._usable if number != first]
            if self._held:  # the try's references belong to one side
                others = [number for number in others if self._splits[number] == self._splits[first]]
            yield from self._rng(key, _Stream.PHOTOS).permutation(others)[: _PHOTOS_PER_TRY - 1].tolist()

    def types(self, key: Try) -> list[str]:
        """The type of each defect of a try. The first is the sample's own."""
        rng = self._rng(key, _Stream.TYPES)
        most = self._placement.per_image
        count = int(rng.integers(self._placement.min_per_image or most, most + 1))
        if self._placement.stays_in_place:
            count = self._users.spot_count(key.number)
        choices = list(self._inputs.defects) if self._placement.mix_types else [key.defect]
        return [key.defect, *(choices[number] for number in rng.integers(len(choices), size=count - 1))]

    def _targets(self, key: Try, moved: _MovedPhoto) -> list[Target] | str:
        """Place a try's defects on one photo, or say why that failed."""
        targets: list[Target] = []
        for position, defect in enumerate(self.types(key)):
            reference, outline = self._shape(key, defect, position)
            rng = self._rng(key, _Stream.PLACE, position)
            taken = [target.mask for target in targets]
            mask = self._search(self._reference(defect, reference), outline, moved, taken, rng)
            if isinstance(mask, Failure):
                if 0 < self._placement.min_per_image <= len(targets):
                    break  # the photo is full, and holds enough
                # Running out of places is the likeliest reason why a further defect finds none.
                return self._explain(Failure.NO_ROOM if targets else mask, key, position, defect, moved)
            targets.append(Target(defect, reference, mask, int(rng.integers(2**63))))
        return targets

    def _targets_in_place(self, key: Try, move: Move, moved: _MovedPhoto) -> list[Target] | str:
        """Give a defect to each spot of the user's mask that this photo has room for, or say why none has any."""
        targets: list[Target] = []
        types = self.types(key)
        for position in range(len(types)):
            if mask := self._in_place(key, position, move, moved):
                defect = types[len(targets)]
                reference, _ = self._shape(key, defect, position)
                seed = int(self._rng(key, _Stream.PLACE, position).integers(2**63))
                targets.append(Target(defect, reference, mask, seed))
        return targets or explaining.not_in_place(self._users.mask(key.number), moved.good)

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

    def _shape(self, key: Try, defect: str, position: int) -> tuple[int, Outline | None]:
        """Choose a target's reference and outline. The outline is None if it is the reference's own."""
        # Every reference comes up once in each round, in an order that does not keep step with the good photos.
        numbers = self._references_of(defect, self._splits[self.good_photo(key)])
        count = len(numbers)
        round_number, turn = divmod(key.number, count)
        order = self._rng(key._replace(number=round_number), _Stream.REFERENCE, position).permutation(count)
        # A reference that is passed over gives its turn to any other, or the next in order would come up too often.
        stand_ins = self._rng(key, _Stream.STAND_INS, position).permutation(count)[:_MOST_PASSED_OVER]
        reference = first_distinct(self._inputs.defects[defect], numbers[[order[turn], *stand_ins]].tolist())
        if self._placement.shape in ("reference", "box"):
            return reference, None
        if draw_shape := _DRAWN_SHAPES.get(self._placement.shape):
            real_outline = self._reference(defect, reference).outline
            outline = draw_shape(real_outline, self._rng(key, _Stream.SHAPE, position))
        elif self._placement.stays_in_place:
            outline = Outline(self._users.spot(key.number, position))
        else:
            outline = Outline(self._users.shape(key.number, position, self._rng(key, _Stream.SHAPE, position).random()))
        most_alike = numbers[
            (self._likenesses(defect) - outline.likeness).norm(dim=1).numpy()[numbers].argsort(kind="stable")
        ]
        return first_distinct(self._inputs.defects[defect], most_alike[:_MOST_PASSED_OVER].tolist()), outline

    def _make_references_of(self, defect: str, split: str) -> NDArray[np.intp]:
        """The numbers of a type's references that one side's samples are made from."""
        held = np.array([real.photo_digest in self._held for real in self._inputs.defects[defect]])
        return np.flatnonzero(held if split == VAL and held.any() else ~held)

    def _in_place(self, key: Try, position: int, move: Move, moved: _MovedPhoto) -> TargetMask | None:
        name = f"For {moved.good.name}, the mask {self._users.mask(key.number).name}"
        mask = move.mask(fit(self._users.spot(key.number, position), moved.photo.size, name))
        if moved.allowed is not None:
            mask = mask & moved.allowed
        if any(mask[grown(label.box, GAP, mask.shape)].any() for label in moved.labels):
            return None
        return TargetMask.in_place(mask) if mask.any() else None

    def _search(
        self,
        surroundings: Surroundings,
        outline: Outline | None,
        moved: _MovedPhoto,
        taken: Sequence[TargetMask],
        rng: Generator,
    ) -> TargetMask | Failure:
        outline = outline or surroundings.outline
        # A drawn shape has no direction of its own, so it takes the real defect's.
        upright = (surroundings.outline if self._placement.shape in _DRAWN_SHAPES else outline).pose.angle
        labelled = [label.box for label in moved.labels]
        search = Search(surroundings, outline, upright, moved.photo, self._placement, self._boxed, taken, labelled)
        return search.by_surroundings(rng) if moved.allowed is None else search.in_region(moved.allowed, rng)

    def _explain(self, failure: Failure, key: Try, position: int, defect: str, moved: _MovedPhoto) -> str:
        reference, outline = self._shape(key, defect, position)
        real = self._inputs.defects[defect][reference]
        if failure is Failure.NO_PLACE:
            return explaining.no_like_place(moved.good, real)
        source = self._users.mask(key.number, position).name if self._inputs.shapes else real.name
        outline = outline or self._reference(defect, reference).outline
        return explaining.no_room(source, outline, len(self.types(key)), moved.good, moved.photo.size)

    def _read_reference(self, defect: str, number: int) -> Surroundings:
        real = self._inputs.defects[defect][number]
        assert isinstance(real, SeparateDefect)
        photo, mask = real.read()
        return Surroundings(photo, mask, real.all_defects(photo.size))

    def _read_likenesses(self, defect: str) -> Tensor:
        masks = (real.read()[1] for real in self._inputs.defects[defect])
        return torch.stack([Outline(mask).likeness for mask in masks])

    def _read_moved_photo(self, number: int, move: Move) -> _MovedPhoto:
        good = self._inputs.good[number]
        photo = good.read()
        allowed = good.allowed_on(photo)
        labels = good.labels if move == Move() else [one for label in good.labels for one in label.moved(move.label)]
        return _MovedPhoto(good, move.photo(photo), None if allowed is None else move.mask(allowed), labels)
