"""Counting what became of the samples that a job was asked for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..compositing import check
from ..compositing.signature import Resemblance
from ..compositing.verdict import ALIKE, CheckKind
from ..errors import InputError

MAX_TRIES = 12
_MOST_NAMES = 20


def _listed(names: list[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMES])
    return listed if len(names) <= _MOST_NAMES else f"{listed} and {len(names) - _MOST_NAMES} more"


@dataclass
class Tally:
    """The counts of one share of a job. Adding the shares' tallies gives the job's.

    `rejected` counts tries by their reason, and `no_room` explains the first that found no place.
    `skipped` and `used` hold the type and the name of each good photo that had no place for a try, or had one.
    `compared` counts each type's new defects that were compared with a reference, and `unlike` those unlike it.
    """

    wanted: int = 0
    made: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    no_room: str = ""
    skipped: set[tuple[str, str]] = field(default_factory=set)
    used: set[tuple[str, str]] = field(default_factory=set)
    compared: Counter[str] = field(default_factory=Counter)
    unlike: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.wanted + other.wanted,
            self.made + other.made,
            self.rejected + other.rejected,
            self.no_room or other.no_room,
            self.skipped | other.skipped,
            self.used | other.used,
            self.compared + other.compared,
            self.unlike + other.unlike,
        )

    def skipped_photos(self) -> dict[str, list[str]]:
        """For each type, the names of the good photos on which it never found a place."""
        by_type: dict[str, list[str]] = {}
        for defect, name in sorted(self.skipped - self.used):
            by_type.setdefault(defect, []).append(name)
        return by_type

    def count_resemblances(self, kept: Iterable[tuple[str, Resemblance]]) -> None:
        """Count kept defects, each given with its type, by whether they are like their references."""
        for defect, resemblance in kept:
            self.compared[defect] += 1
            self.unlike[defect] += resemblance.similarity < ALIKE

    def warnings(self) -> list[str]:
        """Return a sentence for each type that has more defects unlike their references than like them."""
        return [
            f"Warning: {unlike} of {self.compared[defect]} samples of {defect!r} are unlike their reference: "
            "much weaker, much stronger, or of another colour or texture. Look at them before you train on them."
            for defect, unlike in sorted(self.unlike.items())
            if 2 * unlike > self.compared[defect]
        ]

    def findings(self, kind: CheckKind) -> str:
        """Return the sentences that say which check ran, which photos were skipped, and any warnings."""
        skips = [
            f"Skipped, with no place for {defect!r}: {_listed(names)}."
            for defect, names in self.skipped_photos().items()
        ]
        return " ".join([kind.value, *skips, *self.warnings()])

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
