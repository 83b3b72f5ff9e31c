"""Takes gradients through a model that ComfyUI has loaded.

Plain autograd cannot: the model is frozen, was made in inference mode, and may stream its weights through one buffer.
"""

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
_PROPERTY_GETTERS = {getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim")}


def _any_tracked(values: Iterable[Any]) -> bool:
    """Return whether any tensor among the values, or in their lists and tuples, is part of the autograd graph."""
    for value in values:
        if isinstance(value, Tensor):
            if value.grad_fn is not None:
                return True
        elif type(value) in _SEQUENCES and _any_tracked(value):
            return True
    return False


def _copy_untracked(value: Any) -> Any:
    """Return the value with a copy in place of every tensor that is not part of the autograd graph."""
    if isinstance(value, Tensor):
        return value.detach().clone() if value.grad_fn is None else value
    if type(value) in _SEQUENCES:
        return type(value)(map(_copy_untracked, value))
    return value


class PrivateOperands(TorchFunctionMode):
    """Lets autograd keep only tensors that nobody else can overwrite.

    Under dynamic VRAM or offloading, a layer's weight is a view of memory that the next layer reuses, and a backward
    pass that reads it is silently wrong. So an operation that depends on the leaf gets copies of its other operands.
    All else, including ComfyUI's own moving and patching of weights, runs in inference mode as ComfyUI expects.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _PROPERTY_GETTERS:  # these are the commonest calls, and they compute nothing
            return func(*args, **kwargs)
        if not (_any_tracked(args) or _any_tracked(kwargs.values())):
            with torch.inference_mode():
                return func(*args, **kwargs)
        # A tensor being written to is never copied: the write would be lost, whereas this way torch raises.
        name = getattr(func, "__name__", "")
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        kwargs = {key: value if key == "out" else _copy_untracked(value) for key, value in kwargs.items()}
        if in_place:
            return func(*args[:1], *_copy_untracked(args[1:]), **kwargs)
        return func(*_copy_untracked(args), **kwargs)


@contextmanager
def _comfy_in_training() -> Iterator[None]:
    """Set the flag that makes newer versions of ComfyUI avoid fused operations that have no backward pass."""
    before = getattr(comfy.model_management, "in_training", None)
    if before is None:
        yield
        return
    comfy.model_management.in_training = True
    try:
        yield
    finally:
        comfy.model_management.in_training = before


def value_and_gradient(
    function: Callable[[Tensor], Tensor], point: Tensor, *, checked: bool = True
) -> tuple[Tensor, Tensor]:
    """Return a function's value and its gradient at `point`. Of several values, it is the gradient of their sum.

    Checking for overflow waits for the device. A gradient that is not `checked` may be infinite or NaN.
    This changes no weight. Unless blocks are recomputed, it keeps a copy of each one that the function uses.
    """
    # A backward pass may run ComfyUI's layers again, and they expect the thread that loaded them.
    on_this_thread = torch.autograd.set_multithreading_enabled
    with torch.inference_mode(False), torch.enable_grad(), on_this_thread(False), _comfy_in_training():
        leaf = point.detach().float().clone().requires_grad_()
        start = leaf.clone()  # has a grad_fn, which is what tells our tensors from ComfyUI's
        with PrivateOperands():
            value = function(start)
        for scale in _LOSS_SCALES:
            (gradient,) = torch.autograd.grad(value.sum() * scale, leaf, retain_graph=True)
            if not checked or gradient.isfinite().all():
                return value.detach(), gradient / scale
    raise InputError("The gradient is NaN or infinite. Check the checkpoint and its LoRAs, or run the model in fp32.")
