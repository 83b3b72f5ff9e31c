"""Putting a job's tries in the order that reuses the most work."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from ..placement.planner import Planner
from ..placement.plans import Try

_BLOCK = 1024  # samples are reordered only within blocks, so a job that is stopped has about as many of each type

_Team = tuple[str, int]  # a type, and the first of some of its references that are drawn together


class Order:
    """The order of some first tries.

    A run holds the tries of one group or, if there are no groups, those of one reference on one good photo.
    A stint holds the runs of one team or, if there are no groups, of one reference.
    """

    def __init__(self, planner: Planner, keys: Sequence[Try]) -> None:
        self._planner = planner
        self._keys = keys
        # Forming teams means reading every reference, which a short job is spared.
        self._groups = planner.groups if any(map(planner.follows, keys)) else None

    def stints(self, take_retries: Callable[[], Iterable[Try]]) -> Iterator[list[list[Try]]]:
        """Yield each stint, and then take the tries that it gave rise to.

        Those with the same references come next, while the generator still holds their work. Others wait their turn.
        """
        for block in self._blocks():
            waiting = self._by_team(block)
            while waiting:
                team = next(iter(waiting))
                while keys := waiting.pop(team, None):
                    yield self._runs(keys)
                    for other, retries in self._by_team(take_retries()).items():
                        waiting.setdefault(other, []).extend(retries)

    def shares(self, size: int) -> Iterator[list[Try]]:
        """Cut the tries into shares of about `size`, without parting a group."""
        share: list[Try] = []
        for block in self._blocks():
            for keys in self._by_team(block).values():
                for run in self._runs(keys):
                    for part in [run] if self._groups else [[key] for key in run]:
                        if share and len(share) + len(part) / 2 > size:
                            yield share
                            share = []
                        share += part
        if share:
            yield share

    def _blocks(self) -> Iterator[list[Try]]:
        """Whole groups, in the order in which they begin."""
        by_lead = defaultdict(list)
        for key in self._keys:
            by_lead[self._groups.lead(key) if self._groups else key].append(key)
        block: list[Try] = []
        for keys in by_lead.values():
            block += keys
            if len(block) >= _BLOCK:
                yield block
                block = []
        if block:
            yield block

    def _by_team(self, keys: Iterable[Try]) -> dict[_Team, list[Try]]:
        by_team = defaultdict(list)
        for key in keys:
            reference = self._planner.first_reference(key)
            by_team[key.defect, self._groups.team(key.defect, reference)[0] if self._groups else reference].append(key)
        return dict(sorted(by_team.items()))

    def _runs(self, keys: Iterable[Try]) -> list[list[Try]]:
        def shared(key: Try) -> tuple[int, int]:
            return self._planner.good_photo(key), self._groups.serial(key) if self._groups else 0

        return [list(run) for _, run in groupby(sorted(keys, key=shared), shared)]
