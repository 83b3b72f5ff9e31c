"""How many samples to draw at once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import comfy.model_management
import torch

from .model import Model

MAX_BATCH = 32
_SAMPLES_ROOM = 3  # the host's figure for two rows, with what a normal branch lends them

Task = TypeVar("Task")
Result = TypeVar("Result")


def batches_pay(device: torch.device) -> bool:
    """A CPU gains little from a batch, and without one its results repeat to the bit."""
    return device.type != "cpu"


class Batcher:
    """Starts from the host's figure for free memory, and halves its batches whenever that runs out."""

    def __init__(self, model: Model, latent_side: int) -> None:
        free = comfy.model_management.get_free_memory(model.load_device)
        spare = free - (model.model_size() - model.loaded_size()) - comfy.model_management.minimum_inference_memory()
        each = _SAMPLES_ROOM * model.memory_required([2, 4, latent_side, latent_side])
        self.size = min(max(int(spare / each), 1), MAX_BATCH)

    def map(self, work: Callable[[Sequence[Task]], list[Result]], tasks: Sequence[Task]) -> list[Result]:
        results: list[Result] = []
        while batch := tasks[len(results) : len(results) + self.size]:
            try:
                results += work(batch)
                continue
            except torch.cuda.OutOfMemoryError:
                if len(batch) == 1:
                    raise
            self.size = len(batch) // 2
            comfy.model_management.soft_empty_cache()  # here, where the error no longer holds the batch's tensors
        return results
