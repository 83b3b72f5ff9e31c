"""Reads how much memory is spare, and retries work that runs out of it in a form that needs less."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import comfy.model_management
import torch

from ..errors import InputError
from . import footprint
from .model import Model

MAX_BATCH = 32
_RESERVE = 2**31  # bytes that ComfyUI is asked to leave free, over its own estimate, once a smaller batch cannot help

# Only CUDA's allocator has an error type of its own. Drivers, libraries and other devices raise a RuntimeError.
_OUT_OF_MEMORY = re.compile(
    r"out.of.(device.|host.)?memory|out_of_resources|alloc(ation)?_failed|not enough memory|can't allocate memory"
    r"|could not allocate|invalid buffer size",
    re.IGNORECASE,
)


class NoMemoryError(InputError):
    """Work ran out of memory even in its smallest form."""

    def __init__(self) -> None:
        super().__init__(
            "The device ran out of memory, even with one image at a time. Close other programs that use it, or pass "
            "--lowvram. In the editor, start ComfyUI with --lowvram or --reserve-vram 2."
        )


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.cuda.OutOfMemoryError | MemoryError | NoMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def shrinking[Result](work: Callable[[], Result], shrink: Callable[[], bool]) -> Result:
    """Do the work. Each time that it runs out of memory, call `shrink` and start again, until that returns False."""
    while True:
        try:
            return work()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            cause = RuntimeError(str(error))  # the error itself holds the work's tensors, through its traceback
        # CUDA reports a failed call once more at the next one, and newer versions of ComfyUI can clear that.
        getattr(comfy.model_management, "discard_cuda_async_error", lambda: None)()
        comfy.model_management.soft_empty_cache()
        if not shrink():
            raise NoMemoryError from cause


class Reserve:
    """The last resort of work that cannot be split: ComfyUI keeps fewer weights on the device while it runs.

    The work must load its own models, because taking the reserve unloads them all.
    """

    def __init__(self) -> None:
        self.taken = False

    def take(self) -> bool:
        """Return False if it has been taken already."""
        if self.taken:
            return False
        self.taken = True
        comfy.model_management.unload_all_models()
        return True

    @contextmanager
    def held(self) -> Iterator[None]:
        before = comfy.model_management.EXTRA_RESERVED_VRAM
        comfy.model_management.EXTRA_RESERVED_VRAM = before + (_RESERVE if self.taken else 0)
        try:
            yield
        finally:
            comfy.model_management.EXTRA_RESERVED_VRAM = before


def spare(model: Model) -> float:
    """Return the bytes that are free on the model's device once all of its weights are there."""
    free = comfy.model_management.get_free_memory(model.load_device)
    still_to_load = model.model_size() - model.loaded_size()
    return free - still_to_load - comfy.model_management.extra_reserved_memory()


def main_memory() -> int:
    """Return the bytes of main memory that the machine has in all."""
    return comfy.model_management.get_total_memory(torch.device("cpu"))


def batches_pay(device: torch.device) -> bool:
    """Return whether to batch on this device. A CPU gains little, and without batches its results repeat to the bit."""
    return device.type != "cpu"


class Batcher:
    """Runs work in batches of `size`, which starts from the memory that is spare and halves on overflow."""

    def __init__(self, model: Model, latent_side: int) -> None:
        per_sample = footprint.of(model.model, (latent_side, latent_side)).sample
        # Where batches do not pay, the UNet takes one latent at a time, and a batch only shares work.
        fitting = int(spare(model) / per_sample) if batches_pay(model.load_device) else MAX_BATCH
        self.size = min(max(fitting, 1), MAX_BATCH)
        self._reserve = Reserve()

    def map[Task, Result](self, work: Callable[[Sequence[Task]], list[Result]], tasks: Sequence[Task]) -> list[Result]:
        """Return one result for each task, in order."""
        results: list[Result] = []

        def batch() -> Sequence[Task]:
            return tasks[len(results) : len(results) + self.size]

        def attempt() -> list[Result]:
            with self._reserve.held():
                return work(batch())

        def shrink() -> bool:
            if len(batch()) == 1:
                return self._reserve.take()
            self.size = len(batch()) // 2
            return True

        while batch():
            results += shrinking(attempt, shrink)
        return results


def unload_models() -> None:
    """Move every model off the device, and give its memory back."""
    comfy.model_management.unload_all_models()
    comfy.model_management.soft_empty_cache()


def free_device() -> torch.device:
    """ComfyUI's device, with 2 GB made free for a network that ComfyUI does not manage."""
    device = comfy.model_management.get_torch_device()
    comfy.model_management.free_memory(2**31, device)
    return device
