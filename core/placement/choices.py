"""A try's choices that need no search: its good photos, its defects' types, and their references and shapes."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cache, lru_cache

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from ..data.sets import DefectSet
from ..data.split import VAL, held_references
from .config import Placement
from .groups import TEAM_SIZE, Framing, Groups
from .outline import Outline
from .plans import Try
from .references import SeparateDefect, first_distinct
from .shapes import perlin_blob, scratch
from .spots import UsersMasks
from .surroundings import Surroundings

TRIES_ON_FIRST_PHOTO = 6
DRAWN_SHAPES = {"perlin": perlin_blob, "scratch": scratch}

_PHOTOS_PER_TRY = 32  # a try whose photo has no place for its defects looks at others, up to this many in all
_A_FEW = 3
_MOST_PASSED_OVER = 64


class Stream(IntEnum):
    """Each kind of choice has its own random numbers, so that changing one setting leaves the other choices alone."""

    MOVE = 0
    SHAPE = 1
    PLACE = 2
    REFERENCE = 3
    TYPES = 4
    PHOTOS = 5
    ORDER = 6
    STAND_INS = 7


class Choices:
    """Each choice depends only on these arguments, which are the `Planner`'s, and on the try's own key."""

    def __init__(
        self,
        inputs: DefectSet,
        placement: Placement,
        splits: Mapping[int, str],
        framing: Framing | None,
        *,
        seed: int,
        in_turn: bool,
        balancing: bool,
    ) -> None:
        self._inputs = inputs
        self._placement = placement
        self._seed = seed
        self._splits = splits
        self._usable = list(splits)
        self._held = held_references(inputs, splits.values())
        self._in_turn = in_turn or placement.stays_in_place
        self._balancing = balancing
        self._references_of = cache(self._make_references_of)
        self._photo_order = cache(self._make_photo_order)
        self._likenesses = cache(self._read_likenesses)
        self.surroundings = lru_cache(TEAM_SIZE)(self._read_surroundings)
        self.users = UsersMasks(inputs.shapes, len(splits), placement.per_image)
        self.groups = framing and Groups(
            inputs, framing, placement.per_window, self._photo_count, self._held, in_turn=in_turn
        )

    def rng(self, key: Try, stream: Stream, *position: int) -> Generator:
        defect = zlib.crc32(key.defect.encode(errors="replace"))
        spawn_key = (defect, key.number, key.attempt, stream.value, *position)
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=spawn_key))

    def good_photo(self, key: Try) -> int:
        """The good photo that a try looks at first. A sample that keeps failing moves on to the next photos."""
        photos_skipped = max(0, key.attempt + 1 - TRIES_ON_FIRST_PHOTO)
        if self._placement.stays_in_place:
            photos_skipped = 0  # the user may have drawn this sample's mask for this very photo
        order = self._photo_order(key.defect)
        return order[(self._turn(key) + photos_skipped) % len(order)]

    def good_photos(self, key: Try, first: int) -> Iterator[int]:
        """A try's `first` good photo, and then others at random, to share a skipped one's samples."""
        yield first
        if not self._placement.stays_in_place:
            others = [number for number in self._usable if number != first]
            if self._held:  # the try's references belong to one side
                others = [number for number in others if self._splits[number] == self._splits[first]]
            yield from self.rng(key, Stream.PHOTOS).permutation(others)[: _PHOTOS_PER_TRY - 1].tolist()

    def types(self, key: Try) -> list[str]:
        """The type of each defect of a try. The first is the sample's own."""
        rng = self.rng(key, Stream.TYPES)
        most = self._placement.per_image
        count = int(rng.integers(self._placement.min_per_image or most, most + 1))
        if self._placement.stays_in_place:
            count = self.users.spot_count(key.number)
        choices = list(self._inputs.defects) if self._placement.mix_types else [key.defect]
        return [key.defect, *(choices[number] for number in rng.integers(len(choices), size=count - 1))]

    def shape(self, key: Try, defect: str, position: int, team: Sequence[int] = ()) -> tuple[int, Outline | None]:
        """Choose a target's reference and outline. The outline is None if it is the reference's own.

        With a `team`, the reference is one of those, and the first has the turn.
        """
        numbers = np.array(team) if team else self._references_of(defect, self._splits[self.good_photo(key)])
        in_order = team or numbers[self._turn_order(key, position, len(numbers))].tolist()
        reference = first_distinct(self._inputs.defects[defect], in_order)
        if self._placement.shape in ("reference", "box"):
            return reference, None
        if draw_shape := DRAWN_SHAPES.get(self._placement.shape):
            real_outline = self.surroundings(defect, reference).outline
            outline = draw_shape(real_outline, self.rng(key, Stream.SHAPE, position))
        elif self._placement.stays_in_place:
            outline = Outline(self.users.spot(key.number, position))
        else:
            outline = Outline(self.users.shape(key.number, position, self.rng(key, Stream.SHAPE, position).random()))
        most_alike = numbers[
            (self._likenesses(defect) - outline.likeness).norm(dim=1).numpy()[numbers].argsort(kind="stable")
        ]
        return first_distinct(self._inputs.defects[defect], most_alike[:_MOST_PASSED_OVER].tolist()), outline

    def is_repeat(self, key: Try) -> bool:
        """Only seed 0's first tries, until photos and masks come round again, are taken as new."""
        if not self._placement.stays_in_place:
            return False
        first_round = max(len(self._usable), len(self._inputs.shapes))
        return self._seed != 0 or key.attempt > 0 or key.number >= first_round

    def _turn(self, key: Try) -> int:
        """A sample's place in the rounds of good photos and of references. A lead takes one turn for its group."""
        return self.groups.serial(key) if self.groups and not self.groups.seat(key) else key.number

    def _turn_order(self, key: Try, position: int, count: int) -> list[int]:
        """Which of `count` references has the turn, and then which stand in for it."""
        # Every reference comes up once in each round, in an order that does not keep step with the good photos.
        round_number, turn = divmod(self._turn(key), count)
        order = self.rng(key._replace(number=round_number), Stream.REFERENCE, position).permutation(count)
        # A reference that is passed over gives its turn to any other, or the next in order would come up too often.
        stand_ins = self.rng(key, Stream.STAND_INS, position).permutation(count)[:_MOST_PASSED_OVER]
        return [int(order[turn]), *stand_ins.tolist()]

    def _photo_count(self, defect: str) -> int:
        return len(self._photo_order(defect))

    def _make_photo_order(self, defect: str) -> Sequence[int]:
        """Shuffle the photos anew for each type, since folders are often sorted by batch or by colour.

        The splits keep their turns, so that even a short job has samples in each.
        """
        if self._in_turn:
            return self._usable
        waiting: dict[str, list[int]] = defaultdict(list)
        for number in self.rng(Try(defect, 0), Stream.ORDER).permutation(self._usable).tolist():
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

    def _make_references_of(self, defect: str, split: str) -> NDArray[np.intp]:
        """The numbers of a type's references that one side's samples are made from."""
        held = np.array([real.photo_digest in self._held for real in self._inputs.defects[defect]])
        return np.flatnonzero(held if split == VAL and held.any() else ~held)

    def _read_surroundings(self, defect: str, number: int) -> Surroundings:
        real = self._inputs.defects[defect][number]
        assert isinstance(real, SeparateDefect)
        photo, mask = real.read()
        return Surroundings(photo, mask, real.all_defects(photo.size))

    def _read_likenesses(self, defect: str) -> Tensor:
        masks = (real.read()[1] for real in self._inputs.defects[defect])
        return torch.stack([Outline(mask).likeness for mask in masks])
