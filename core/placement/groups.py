"""Which samples share a model's window, and which references they draw there.

For some methods a new window costs more than the sample in it, and so does a new reference.
So a type's samples are dealt out in turn to a number of groups, until each is full and new groups open.
A group's first sample, its lead, is placed freely. Its followers go to other places in the same window.
They draw the references of one team, which the model can hold in memory all at once.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache
from typing import Protocol

from ..data.photos import Box
from ..data.sets import DefectSet
from .plans import Try

TEAM_SIZE = 4
"""The most references that one batch draws."""

_LEAST_OPEN = 20  # groups, so that a job of this many samples shares nothing, however few its photos


class Framing(Protocol):
    """How a model looks at a photo."""

    def zoom(self, defect: str, reference: int) -> Hashable:
        """References can share a window if this is equal for them."""

    def room(self, defect: str, reference: int, anchor: Box, size: tuple[int, int]) -> Box:
        """Where defects may lie in the window round the box `anchor`, on a photo of `size`."""


class Groups:
    """Groups of `size` samples. `photo_count` gives the number of good photos that a type is drawn on.

    With `in_turn`, every sample keeps the photo that it would have had without groups.
    `held` has the digests of the reference photos that only validation samples use.
    """

    def __init__(
        self,
        inputs: DefectSet,
        framing: Framing,
        size: int,
        photo_count: Callable[[str], int],
        held: Collection[str],
        *,
        in_turn: bool,
    ) -> None:
        self.framing = framing
        self._inputs = inputs
        self._size = size
        self._photo_count = photo_count
        self._held = held
        self._in_turn = in_turn
        self._teams = cache(self._make_teams)

    def serial(self, key: Try) -> int:
        """The number of a sample's group, among its type's."""
        open_groups = self._open(key.defect)
        return key.number // (open_groups * self._size) * open_groups + key.number % open_groups

    def seat(self, key: Try) -> int:
        """How many samples come before this one in its group."""
        return key.number // self._open(key.defect) % self._size

    def lead(self, key: Try) -> Try:
        """The first try at the first sample of this one's group."""
        return Try(key.defect, key.number - self.seat(key) * self._open(key.defect))

    def team(self, defect: str, reference: int) -> Sequence[int]:
        """The references that share windows with this one, itself included."""
        return self._teams(defect)[reference]

    def line_up(self, key: Try, leads_reference: int) -> list[int]:
        """A follower's team, starting with the reference whose turn it is."""
        team = self.team(key.defect, leads_reference)
        first = (team.index(leads_reference) + self.seat(key) + key.attempt) % len(team)
        return [*team[first:], *team[:first]]

    def _open(self, defect: str) -> int:
        """How many groups fill at once. There are enough for every good photo and every reference to have its turn."""
        photos = self._photo_count(defect)
        count = max(photos, len(self._inputs.defects[defect]), _LEAST_OPEN)
        return photos * math.ceil(count / photos) if self._in_turn else count

    def _make_teams(self, defect: str) -> dict[int, Sequence[int]]:
        alike = defaultdict(list)
        for number, real in enumerate(self._inputs.defects[defect]):
            alike[self.framing.zoom(defect, number), real.photo_digest in self._held].append(number)
        teams: dict[int, Sequence[int]] = {}
        for numbers in alike.values():
            # Dealing them out parts the defects of one photo, which tend to look alike.
            count = math.ceil(len(numbers) / TEAM_SIZE)
            for first in range(count):
                teams |= dict.fromkeys(numbers[first::count], tuple(numbers[first::count]))
        return teams
