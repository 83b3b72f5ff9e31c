"""Computes once what the rows of two prompts share.

Before its first cross-attention, a UNet has not read the prompt. So one latent's rows are equal up to there.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from comfy.ldm.modules.attention import SpatialTransformer
from comfy.ldm.modules.diffusionmodules.openaimodel import ResBlock
from torch import Tensor, nn

from .model import Unet, blocks
from .passes import Options


def _before_the_prompt(unet: Unet) -> Iterator[nn.Module]:
    for _, _, block in blocks(unet):
        if isinstance(block, ResBlock):
            yield block
        elif isinstance(block, SpatialTransformer):
            yield block.transformer_blocks[0].attn1
            return


def _rows_may_differ(unet: Unet, model_options: Options) -> bool:
    """SDXL adds its prompt to the timestep, and other node packs' patches may do anything to a row."""
    return bool(
        unet.adm_channels
        or model_options.get("model_function_wrapper")
        or model_options["transformer_options"].get("patches")
    )


@contextmanager
def shared_prefix(unet: Unet, latents: int, model_options: Options) -> Iterator[None]:
    """Within this, those layers run on a batch's first `latents` rows, which the other rows must repeat."""
    copies = 1

    def first_rows(_module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        nonlocal copies
        copies = len(args[0]) // latents
        return tuple(tensor[:latents] for tensor in args)

    def all_rows(_module: nn.Module, _args: tuple[Any, ...], output: Tensor) -> Tensor:
        return output if copies == 1 else output.tile(copies, *[1] * (output.ndim - 1))

    with ExitStack() as hooks:
        for module in () if _rows_may_differ(unet, model_options) else _before_the_prompt(unet):
            hooks.enter_context(module.register_forward_pre_hook(first_rows))
            hooks.enter_context(module.register_forward_hook(all_rows))
        yield
