"""Fits backward passes through a UNet into the memory of its device."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import comfy.model_management
import torch

from . import footprint, memory
from .model import Model
from .recomputing import recomputing


class BackwardPasses:
    """Makes room for a loaded model's backward passes, and runs them in the fastest form that fits.

    The forms are: several `rows` at once, fewer rows, one row that `recomputes` its blocks, and that row with weights
    offloaded. The first is chosen from the model's footprint, and running out of memory moves on to the next.
    All give the same gradient, but for rounding.

    `rows` is the most that the caller can use. The gradient also passes through `encoder`, and `others` stay loaded.
    """

    def __init__(
        self,
        model: Model,
        shape: torch.Size,
        *,
        rows: int = 1,
        encoder: Model | None = None,
        others: Sequence[Model] = (),
    ) -> None:
        self._model = model
        self._models = [model, *others, *([] if encoder is None else [encoder])]
        self._offloaded = False
        cost = footprint.of(model.model, shape[2:])
        for_encoder = 0
        if encoder is not None and encoder.load_device == model.load_device:
            # A text encoder computes in fp32, whatever its weights are kept in.
            for_encoder = torch.float32.itemsize * sum(weight.numel() for weight in encoder.model.parameters())
        self._least = cost.recomputed.of(1) + for_encoder
        # ComfyUI unloads other models for the first figure, but offloads these models' weights only for the second.
        comfy.model_management.load_models_gpu(
            self._models, memory_required=cost.kept.of(rows) + for_encoder, minimum_memory_required=self._least
        )
        fitting = cost.kept.rows_in(memory.spare(model) - for_encoder)
        self.rows = min(max(fitting, 1), rows)
        self.recomputes = fitting < 1

    def run[Result](self, work: Callable[[], Result]) -> Result:
        """Do work that takes gradients, at most `rows` at a time. It may be started again, so it must draw no noise."""

        def attempt() -> Result:
            with recomputing(self._model.model) if self.recomputes else nullcontext():
                return work()

        return memory.shrinking(attempt, self._shrink)

    def _shrink(self) -> bool:
        if self.rows > 1:
            self.rows //= 2
        elif not self.recomputes:
            self.recomputes = True
        elif not self._offloaded:
            self._offloaded = True
            # Asking for all that is free now, and the weights' size too, makes ComfyUI offload what it can.
            free = comfy.model_management.get_free_memory(self._model.load_device)
            wanted = max(free, self._least) + self._model.model_size()
            comfy.model_management.load_models_gpu(self._models, memory_required=wanted)
        else:
            return False
        return True
