"""The order of a job's work: which plans are drawn together, so that prepared work is reused."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ..compositing.focus import Window
from ..placement.planner import Plan

_CUTOUT_BYTES = 32  # for each pixel of a window: its good and its seeded copy in floats, and masks


def batches(
    plans: Iterable[Plan], windows: Callable[[Plan], list[Window]], *, most: int, held: int, any_window: bool
) -> Iterator[list[Plan]]:
    """Plans in batches of up to `most`, each with about `held` bytes of photos at most.

    Unless `any_window` will do, a batch shares one window of one photo, and so one normal branch.
    """
    waiting: list[Plan] = []
    size = 0
    for plan in plans:
        size += sum(_CUTOUT_BYTES * window.height * window.width for window in windows(plan))
        size += plan.photo.array.nbytes * all(plan.photo is not other.photo for other in waiting)
        waiting.append(plan)
        if len(waiting) >= most or size > held:
            yield from _by_window(waiting, windows, any_window)
            waiting, size = [], 0
    yield from _by_window(waiting, windows, any_window)


def _by_window(plans: list[Plan], windows: Callable[[Plan], list[Window]], any_window: bool) -> Iterable[list[Plan]]:
    groups = defaultdict(list)
    for plan in plans:
        groups[None if any_window else (plan.photo, windows(plan)[0])].append(plan)
    return groups.values()
