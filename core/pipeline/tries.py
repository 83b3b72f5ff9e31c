"""Keeping track of one share's tries, and deciding which are tried again."""

from collections import Counter, defaultdict

from ..placement.plans import Try
from .tally import MAX_TRIES, Tally

HOPELESS = 24
"""After this many failures of a type with nothing kept, the pipeline tests whether it can be drawn at all."""


class Tries:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._retries: list[Try] = []
        self._reasons: dict[tuple[str, int], list[str]] = defaultdict(list)
        self._kept: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()

    def keep(self, key: Try) -> list[str]:
        """Count a finished sample, and return why each of its earlier tries was rejected."""
        self.tally.made += 1
        self._kept[key.defect] += 1
        return self._reasons.pop((key.defect, key.number), [])

    def reject(self, key: Try, reason: str, photos: int = 1) -> None:
        """Count a rejected try, which failed on that many good photos."""
        self.tally.rejected[reason] += 1
        self._failed[key.defect] += photos
        self._reasons[key.defect, key.number].append(reason)
        if key.attempt + 1 < MAX_TRIES:
            self._retries.append(key._replace(attempt=key.attempt + 1))

    def take_retries(self) -> list[Try]:
        retries = self._retries
        self._retries = []
        return retries

    def looks_hopeless(self, defect: str) -> bool:
        return not self._kept[defect] and self._failed[defect] >= HOPELESS
