"""Grouping plans into batches that share work and fit in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ..data.photos import Box
from ..placement.planner import Plan

_BYTES_PER_PIXEL = 32  # a region's good and pasted copies in floats, and its masks

# The most memory that a batch's photos may take. Batches that mix regions are a GPU's, and gain from being large.
_MAX_BYTES = 2**26
_MAX_BYTES_MIXED = 2**29


def batches(
    plans: Iterable[Plan], regions: Callable[[Plan], list[Box]], *, size: int, mix_regions: bool
) -> Iterator[list[Plan]]:
    """Group plans into batches of up to `size`. Unless they may be mixed, a batch has one region of one photo."""
    limit = _MAX_BYTES_MIXED if mix_regions else _MAX_BYTES
    for chunk in _chunks(plans, regions, size, limit):
        if mix_regions:
            yield chunk
            continue
        by_region = defaultdict(list)
        for plan in chunk:
            rows, columns = regions(plan)[0]
            by_region[plan.photo, rows.start, rows.stop, columns.start, columns.stop].append(plan)
        yield from by_region.values()


def _chunks(plans: Iterable[Plan], regions: Callable[[Plan], list[Box]], size: int, limit: int) -> Iterator[list[Plan]]:
    chunk: list[Plan] = []
    held = 0
    for plan in plans:
        for rows, columns in regions(plan):
            held += _BYTES_PER_PIXEL * (rows.stop - rows.start) * (columns.stop - columns.start)
        if all(plan.photo is not other.photo for other in chunk):
            held += plan.photo.array.nbytes
        chunk.append(plan)
        if len(chunk) >= size or held > limit:
            yield chunk
            chunk = []
            held = 0
    if chunk:
        yield chunk
