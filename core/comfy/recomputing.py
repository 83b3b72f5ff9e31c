"""Activation checkpointing: a UNet's blocks keep only their inputs, and run again in the backward pass.

A block then holds no copy of its weights between the two passes, and those copies are most of a gradient's memory.
Attention itself never runs again. So its patches and the readers of its maps are called once, and it does not matter
that a back end splits its work by the memory that is free.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from comfy.ldm.modules.attention import FeedForward
from comfy.ldm.modules.diffusionmodules.openaimodel import ResBlock
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from .gradient import PrivateOperands
from .model import Unet

Forward = Callable[..., Tensor]

_RECOMPUTED = (ResBlock, FeedForward, nn.Linear, nn.Conv2d)


class _Recomputed(torch.autograd.Function):
    """Stands in for PyTorch's `checkpoint`, whose first pass would also need a copy of every weight."""

    @staticmethod
    def forward(ctx: Any, forward: Forward, *inputs: Tensor) -> Tensor:
        ctx.forward_again = forward
        ctx.save_for_backward(*inputs)
        with torch.inference_mode():
            output = forward(*inputs)
        return output.clone()  # an ordinary tensor, which autograd accepts

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[1:]
        with torch.enable_grad():
            saved = zip(ctx.saved_tensors, wanted, strict=True)
            inputs = [tensor.detach().requires_grad_(needed).clone() for tensor, needed in saved]
            tracked = [tensor for tensor in inputs if tensor.requires_grad]
            with PrivateOperands():
                output = ctx.forward_again(*inputs)
        gradients = iter(torch.autograd.grad(output, tracked, output_gradient))
        return None, *(next(gradients) if needed else None for needed in wanted)


@wrap_torch_function(lambda forward, *inputs: inputs)  # so that PrivateOperands sees a block as one operation
def _call(forward: Forward, *inputs: Tensor) -> Tensor:
    if any(tensor.grad_fn is not None for tensor in inputs):
        return _Recomputed.apply(forward, *inputs)
    return forward(*inputs)


def _outermost(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, _RECOMPUTED):
        yield module
    else:
        for child in module.children():
            yield from _outermost(child)


@contextmanager
def recomputing(unet: Unet) -> Iterator[None]:
    """Within this, `value_and_gradient` recomputes the UNet's blocks."""
    own_forwards = {block: vars(block).get("forward") for block in _outermost(unet.diffusion_model)}
    try:
        for block in own_forwards:
            vars(block)["forward"] = partial(_call, block.forward)
        yield
    finally:
        for block, own_forward in own_forwards.items():
            vars(block).pop("forward", None)
            if own_forward is not None:  # another node pack's patch
                vars(block)["forward"] = own_forward
