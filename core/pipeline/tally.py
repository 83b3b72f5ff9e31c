"""Counting what became of the samples that a job was asked for."""

from collections import Counter
from dataclasses import dataclass, field

from ..compositing import check
from ..errors import InputError

MAX_TRIES = 12


@dataclass
class Tally:
    """The counts of one share of a job. Adding the shares' tallies gives the job's.

    `rejected` counts tries by their reason, and `no_room` explains the first that found no place.
    `skipped` and `used` hold the type and the name of each good photo that had no place for a try, or had one.
    """

    wanted: int = 0
    made: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    no_room: str = ""
    skipped: set[tuple[str, str]] = field(default_factory=set)
    used: set[tuple[str, str]] = field(default_factory=set)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.wanted + other.wanted,
            self.made + other.made,
            self.rejected + other.rejected,
            self.no_room or other.no_room,
            self.skipped | other.skipped,
            self.used | other.used,
        )

    def skipped_photos(self) -> dict[str, list[str]]:
        """For each type, the names of the good photos on which it never found a place."""
        by_type: dict[str, list[str]] = {}
        for defect, name in sorted(self.skipped - self.used):
            by_type.setdefault(defect, []).append(name)
        return by_type

    def require_all_made(self) -> None:
        """Raise an error that says why, if any sample is missing."""
        if self.made == self.wanted:
            return
        missing = f"{self.wanted - self.made} of {self.wanted} samples could not be made in up to {MAX_TRIES} tries."
        counts = f"{missing} {check.tally(self.rejected)}"
        ((commonest, _),) = self.rejected.most_common(1)
        if commonest == check.NO_ROOM:
            raise InputError(f"{self.no_room} {counts}")
        raise InputError(f"{counts} Check that the masks lie on the defects, or use a clearer reference.")
