"""Counting the steps of long work, for whichever progress bar is showing it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor
from tqdm import tqdm

Show = Callable[[int, int, Tensor | None], None]
"""Shows the steps done, the steps in all, and perhaps a latent to preview. It may raise, to cancel the work."""

_FIRST_REPORT = 10.0  # seconds
_LONGEST_SILENCE = 300.0


class Progress:
    """One progress bar, which may span several stages. Without `show`, it only counts."""

    def __init__(self, total: int = 0, show: Show | None = None) -> None:
        self.done = 0
        self.total = total
        self._show = show

    def step(self, preview: Tensor | None = None) -> None:
        """Count one step. `preview` is a clean latent in the model's own scale."""
        self.done += 1
        if self._show:
            self._show(self.done, self.total, preview)

    def expect(self, steps: int) -> None:
        """Say how many steps are left, which changes whenever work is skipped or repeated."""
        self.total = self.done + steps


class _Log:
    """Prints the time left as whole lines: soon after the first step, and then ever more seldom."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._next = _FIRST_REPORT

    def show(self, done: int, total: int, _preview: Tensor | None) -> None:
        # The pace is timed from the end of the first step, which also pays for moving the model to its device.
        self._start = self._start or (time.monotonic(), done)
        elapsed, steps = time.monotonic() - self._start[0], done - self._start[1]
        if elapsed < self._next or not steps or done >= total:
            return
        self._next = elapsed + min(elapsed, _LONGEST_SILENCE)
        left = _in_words(elapsed / steps * (total - done))
        print(f"Step {done:,} of {total:,}. At this pace, about {left} left.", file=sys.stderr, flush=True)


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


@contextmanager
def on_terminal() -> Iterator[Progress]:
    """Progress with the time left, on standard error: a bar if that is a terminal, and otherwise a line at times."""
    if not sys.stderr.isatty():
        yield Progress(show=_Log().show)
        return
    with tqdm(leave=False, unit="step") as bar:

        def show(done: int, total: int, _preview: Tensor | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield Progress(show=show)
