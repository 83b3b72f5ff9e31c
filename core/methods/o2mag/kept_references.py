"""Decides which references keep their recordings between batches, and how much of them stays on the device."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...comfy import memory
from ...comfy.model import Model
from .recordings import Recordings
from .triag import Branch

Key = tuple[str, int]
"""A defect type, and the number of one of its references."""

_KEPT = 4  # as many as take turns in one window
_SHARE_OF_MAIN_MEMORY = 1 / 3
_SHARE_OF_DEVICE = 1 / 4  # of the memory that the weights leave


class KeptReferences:
    """The branches of the latest references. `make` inverts one that is not kept."""

    def __init__(self, model: Model, make: Callable[[str, int], Branch]) -> None:
        self._model = model
        self._make = make
        self._branches: dict[Key, Branch] = {}
        self._recordings: dict[Key, Recordings] = {}  # the oldest first

    def for_batch(self, keys: Sequence[Key]) -> list[Branch]:
        """Return a branch for each key, and give the device's memory to these alone."""
        used = dict.fromkeys(keys)
        for key in used:
            self._recordings[key] = self._recordings.pop(key, Recordings())
        for key in [key for key in self._recordings if key not in used]:
            self._recordings[key].allow(0)
            if self._holds_too_much():
                del self._recordings[key]
                self._branches.pop(key, None)

        room = memory.spare(self._model) + sum(self._recordings[key].device_bytes for key in used)
        for key in used:
            self._recordings[key].allow(max(room, 0) * _SHARE_OF_DEVICE / len(used))
            if key not in self._branches:
                self._branches[key] = replace(self._make(*key), recordings=self._recordings[key])
        return [self._branches[key] for key in keys]

    def _holds_too_much(self) -> bool:
        held = sum(recordings.nbytes for recordings in self._recordings.values())
        return len(self._recordings) > _KEPT or held > _SHARE_OF_MAIN_MEMORY * memory.main_memory()
