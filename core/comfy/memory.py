"""Decides how many samples to generate in one batch, from the memory that is free."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import comfy.model_management
import torch

from .model import Model

MAX_BATCH = 32
# A sample needs this many times ComfyUI's estimate for its two rows, which allows for injected keys and values.
_MEMORY_FACTOR = 3

Task = TypeVar("Task")
Result = TypeVar("Result")


def batches_pay(device: torch.device) -> bool:
    """Return whether to batch on this device. A CPU gains little, and without batches its results repeat to the bit."""
    return device.type != "cpu"


class Batcher:
    """Runs work in batches of `size`, which starts from ComfyUI's figure for free memory and halves on overflow."""

    def __init__(self, model: Model, latent_side: int) -> None:
        free = comfy.model_management.get_free_memory(model.load_device)
        still_to_load = model.model_size() - model.loaded_size()
        spare = free - still_to_load - comfy.model_management.minimum_inference_memory()
        per_sample = _MEMORY_FACTOR * model.memory_required([2, 4, latent_side, latent_side])
        self.size = min(max(int(spare / per_sample), 1), MAX_BATCH)

    def map(self, work: Callable[[Sequence[Task]], list[Result]], tasks: Sequence[Task]) -> list[Result]:
        """Return one result for each task, in order. A batch that runs out of memory is retried at half the size."""
        results: list[Result] = []
        while batch := tasks[len(results) : len(results) + self.size]:
            try:
                results += work(batch)
                continue
            except torch.cuda.OutOfMemoryError:
                if len(batch) == 1:
                    raise
            self.size = len(batch) // 2
            # This comes after the except block, in which the error still holds the batch's tensors.
            comfy.model_management.soft_empty_cache()
        return results


def free_device() -> torch.device:
    """ComfyUI's device, with 2 GB made free for a network that ComfyUI does not manage."""
    device = comfy.model_management.get_torch_device()
    comfy.model_management.free_memory(2**31, device)
    return device
