"""The host's progress bar and preview."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import comfy.model_management
import comfy.utils
import latent_preview
import torch
from torch import Tensor
from tqdm import tqdm

from .model import Model


class Progress:
    """One bar, which may span several stages. Cancel needs nothing here: every host layer checks for it."""

    def __init__(self, model: Model, total: int) -> None:
        self.done = 0
        self.total = total
        self._report = latent_preview.prepare_callback(model, total)

    def step(self, preview: Tensor | None = None) -> None:
        """`preview` is a clean latent in the model's own scale. In the editor it hides a node's own picture."""
        if preview is None:
            comfy.utils.ProgressBar(self.total).update_absolute(self.done + 1)
        else:
            self._report(self.done, preview, preview, self.total)
        self.done += 1

    def callback(self, _step: int, denoised: Tensor, _x: Tensor, _total: int) -> None:
        """`step`, as the host's samplers call it."""
        self.step(denoised)

    def expect(self, steps: int) -> None:
        """Correct the total to what is left, once work has been skipped or repeated."""
        self.total = self.done + steps


def unmanaged_device(total: int) -> tuple[torch.device, Callable[[], None]]:
    """For work on a network that the host does not manage: its device, and a step that Cancel can stop."""
    bar = comfy.utils.ProgressBar(total)
    comfy.model_management.free_memory(2**31, device := comfy.model_management.get_torch_device())

    def tick() -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()
        bar.update(1)

    return device, tick


@contextmanager
def terminal_bar() -> Iterator[None]:
    """Outside the server, show the host's progress on a terminal."""
    with tqdm(disable=None, leave=False, unit="step") as bar:

        def show(done: int, total: int, *_preview: object, **_node: object) -> None:
            bar.total = total
            bar.update(done - bar.n)

        comfy.utils.set_progress_bar_global_hook(show)
        try:
            yield
        finally:
            comfy.utils.set_progress_bar_global_hook(None)
