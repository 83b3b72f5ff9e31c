"""Counts the memory that work would take on a GPU, by following its meta tensors, which have sizes but no values."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_aten = torch.ops.aten


class _FusedAttention(TorchFunctionMode):
    """On meta tensors PyTorch builds the whole attention matrix, which its kernels for CUDA and the CPU never do."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            return _aten._scaled_dot_product_flash_attention_for_cpu(*args[:3])[0]
        return func(*args, **(kwargs or {}))


class _Allocations(TorchDispatchMode):
    """Adds up the meta tensors that are alive. Values read back from them are ones."""

    def __init__(self) -> None:
        super().__init__()
        self.alive = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        on_meta = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor) and one.is_meta]
        if on_meta:
            with self:  # in inference mode an operation arrives whole, and its parts' temporaries would be missed
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if on_meta and func is _aten._local_scalar_dense.default:
            return 1
        if on_meta and func is _aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if on_meta and func is _aten.copy_.default and not args[0].is_meta:
            return args[0].fill_(1)
        result = func(*args, **kwargs)
        known = {id(one.untyped_storage()) for one in on_meta}
        for one in tree_leaves(result):
            if isinstance(one, Tensor) and one.is_meta and id(storage := one.untyped_storage()) not in known:
                known.add(id(storage))
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.alive += size
        self.peak = max(self.peak, self.alive)


@contextmanager
def as_on_a_gpu() -> Iterator[_Allocations]:
    """Within this, attention on meta tensors is fused, and code may read their values."""
    with _FusedAttention(), _Allocations() as allocations:
        yield allocations


def peak(work: Callable[[], object]) -> int:
    """Return the most bytes that the work's own meta tensors hold at once."""
    with as_on_a_gpu() as allocations:
        work()
    return allocations.peak
