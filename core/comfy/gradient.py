"""Gradients through a host model that is frozen, made in inference mode, and perhaps streamed through one buffer."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import comfy.model_management
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..errors import InputError

_LOSS_SCALES = (4096.0, 256.0, 16.0, 1.0)  # fp16 loses small gradients; take the largest that does not overflow
_SEQUENCES = (list, tuple)
_QUESTIONS = {getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim")}


def _tracked(values: Iterable[Any]) -> bool:
    return any(
        value.grad_fn is not None if isinstance(value, Tensor) else type(value) in _SEQUENCES and _tracked(value)
        for value in values
    )


def _private(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone() if value.grad_fn is None else value
    return type(value)(map(_private, value)) if type(value) in _SEQUENCES else value


class _PrivateOperands(TorchFunctionMode):
    """Lets autograd keep only tensors that nobody else can overwrite.

    Under dynamic VRAM or offloading, a layer's weight is a view of memory that the next layer reuses, and a backward
    pass that reads it is silently wrong. So an operation that depends on the leaf gets copies of its other operands.
    All else, the host's own moving and patching of weights included, runs in inference mode as the host expects.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _QUESTIONS:  # the commonest calls, and no operations
            return func(*args, **kwargs)
        if not (_tracked(args) or _tracked(kwargs.values())):
            with torch.inference_mode():
                return func(*args, **kwargs)
        # A tensor being written to is never copied: the write would be lost, whereas this way torch raises.
        name = getattr(func, "__name__", "")
        written = int(name == "__setitem__" or (name.endswith("_") and not name.endswith("__")))
        options = {key: value if key == "out" else _private(value) for key, value in kwargs.items()}
        return func(*args[:written], *_private(args[written:]), **options)


@contextmanager
def _host_in_training() -> Iterator[None]:
    """Newer hosts read this flag to avoid fused operations that have no backward pass."""
    before = getattr(comfy.model_management, "in_training", None)
    if before is None:
        yield
        return
    comfy.model_management.in_training = True
    try:
        yield
    finally:
        comfy.model_management.in_training = before


def value_and_gradient(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    """A scalar function's value and gradient at `point`. Costs one more copy of the weights, and changes none."""
    with torch.inference_mode(False), torch.enable_grad(), _host_in_training():
        leaf = point.detach().float().clone().requires_grad_()
        start = leaf.clone()  # has a grad_fn, which is what tells our tensors from the host's
        with _PrivateOperands():
            value = function(start)
        for scale in _LOSS_SCALES:
            (gradient,) = torch.autograd.grad(value * scale, leaf, retain_graph=True)
            if gradient.isfinite().all():
                return value.detach(), gradient / scale
    raise InputError("The gradient is NaN or infinite. Check the checkpoint and its LoRAs, or run the model in fp32.")
