"""Counts the operations that PyTorch dispatches, and those among them that would wait for a GPU."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flawsmith.core.progress import Progress

# Each of these reads from the device, or makes a tensor that is then copied to it.
WAITS = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal", "allclose", "masked_select", "lift_fresh"}


class Operations(TorchDispatchMode):
    """Counts PyTorch's operations by name, afresh at each step that is reported to `progress`.

    Indexing by a mask has to find where it is true, so that counts as `nonzero`.
    """

    def __init__(self):
        super().__init__()
        self.steps = [Counter()]
        self.progress = Progress(show=lambda *_: self.steps.append(Counter()))

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if name.startswith("index") and any(getattr(one, "dtype", None) is torch.bool for one in tree_leaves(args[1])):
            name = "nonzero"
        self.steps[-1][name] += 1
        return operation(*args, **kwargs or {})


def waits(counts):
    return sum(counts[name] for name in WAITS)
