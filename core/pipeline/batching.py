"""Grouping plans into batches that share work and fit in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..data.photos import Box
from ..methods.interface import Generator
from ..placement.plans import Plan

_BYTES_PER_PIXEL = 32  # a region's good and pasted copies in floats, and its masks

# The most memory that a batch's photos may take. A GPU's batches gain from being large, and so do a shared window's.
_MAX_BYTES = 2**26
_MAX_BYTES_LARGE = 2**30

Regions = Callable[[Plan], list[Box]]


def batches(runs: Iterable[Iterable[Plan]], regions: Regions, generator: Generator) -> Iterator[list[Plan]]:
    """Make batches of the generator's size from runs of plans, each of which may share work.

    Unless the generator mixes regions, a batch has one region of one photo.
    If it does, a batch has several, and a region is split between batches only if it fills one by itself.
    """
    limit = _MAX_BYTES_LARGE if generator.mixes_regions or generator.framing else _MAX_BYTES

    def is_full(plans: Sequence[Plan]) -> bool:
        return len(plans) >= generator.batch_size or _bytes(plans, regions) > limit

    parts = (part for run in runs for chunk in _chunks(run, is_full) for part in _by_region(chunk, regions))
    if not generator.mixes_regions:
        yield from parts
        return
    batch: list[Plan] = []
    for part in parts:
        if batch and is_full([*batch, *part[1:]]):  # full before the last plan is in
            yield batch
            batch = []
        batch += part
    if batch:
        yield batch


def _chunks(plans: Iterable[Plan], is_full: Callable[[Sequence[Plan]], bool]) -> Iterator[list[Plan]]:
    chunk: list[Plan] = []
    for plan in plans:
        chunk.append(plan)
        if is_full(chunk):
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _by_region(plans: Iterable[Plan], regions: Regions) -> Iterable[list[Plan]]:
    by_region = defaultdict(list)
    for plan in plans:
        rows, columns = regions(plan)[0]
        by_region[plan.good, plan.move, rows.start, rows.stop, columns.start, columns.stop].append(plan)
    return by_region.values()


def _bytes(plans: Sequence[Plan], regions: Regions) -> int:
    photos = {plan.photo for plan in plans}
    boxes = [box for plan in plans for box in regions(plan)]
    pixels = sum((rows.stop - rows.start) * (columns.stop - columns.start) for rows, columns in boxes)
    return _BYTES_PER_PIXEL * pixels + sum(photo.array.nbytes for photo in photos)
