"""Decides which samples a dataset is to have: so many of each type, or enough to bring every type to one count."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice

from ..data.manifest import MAX_SAMPLES
from .pipeline import SampleId


def _free(defect: str, start: int, discarded: Collection[tuple[str, int]]) -> Iterator[SampleId]:
    """A type's samples from `start` on. A discarded one never comes back, so the next takes its place."""
    return (SampleId(defect, number) for number in range(start, MAX_SAMPLES) if (defect, number) not in discarded)


def of_each_type(defects: Iterable[str], indexes: range, discarded: Collection[tuple[str, int]]) -> list[SampleId]:
    """As many samples of each type as there are indexes, with the types taking turns."""
    by_type = [islice(_free(defect, indexes.start, discarded), len(indexes)) for defect in defects]
    return sorted((sample for samples in by_type for sample in samples), key=lambda sample: sample.number)


def balancing_rounds(
    real: Mapping[str, int],
    target: int,
    discarded: Collection[tuple[str, int]],
    expected: Callable[[SampleId], Counter[str]],
    made: Callable[[list[SampleId]], Counter[str]],
) -> Iterator[list[SampleId]]:
    """Yield lists of samples to make, until each type has at least `target` labels with its `real` ones.

    A sample also adds the labels of the photo that it is drawn on. Those that are `expected` of it may differ from
    those that are `made`, if that photo has no room, so each round makes up for the last.
    """
    counts = Counter(real)
    waiting = {defect: _free(defect, 0, discarded) for defect in real}
    while True:
        hoped = counts.copy()
        samples = []
        while hoped[rarest := min(real, key=lambda defect: hoped[defect])] < target:
            sample = next(waiting[rarest], None)
            if sample is None:
                break
            samples.append(sample)
            hoped.update(expected(sample))
        if not samples:
            return
        yield samples
        counts.update(made(samples))
