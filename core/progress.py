"""Counting the steps of long work, for whichever progress bar is showing it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor
from tqdm import tqdm

Show = Callable[[int, int, Tensor | None], None]
"""Shows the steps done, the steps in all, and perhaps a latent to preview. It may raise, to cancel the work."""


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


@contextmanager
def on_terminal() -> Iterator[Progress]:
    """A progress bar on standard error, if that is a terminal."""
    with tqdm(disable=None, leave=False, unit="step") as bar:

        def show(done: int, total: int, _preview: Tensor | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield Progress(show=show)
