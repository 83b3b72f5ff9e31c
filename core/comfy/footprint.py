"""Predicts the memory that a UNet's passes take, over its weights.

Each prediction is a multiple of the sizes of the UNet's own feature maps. The multiples come from counting every
allocation on meta tensors, as `run.py bench memory` does, and tests hold them to that count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from comfy.ldm.modules.attention import SpatialTransformer
from comfy.ldm.modules.diffusionmodules.openaimodel import ResBlock

from .model import Unet, blocks

# How many tensors of its own size a block keeps for the backward pass, without and with recomputation.
_KEPT_BY_TRANSFORMER = 25, 14
_KEPT_BY_RESIDUAL = 4, 1
# How many of the largest feature map are alive at once, in one row's backward pass and in one sample's generation.
_WORKING = 40
_GENERATING = 200


@dataclass(frozen=True)
class BackwardCost:
    """The bytes that a backward pass takes once, for its copies of weights, and for each of its rows."""

    once: int
    row: int

    def of(self, rows: int) -> int:
        return self.once + rows * self.row

    def rows_in(self, memory: float) -> int:
        return int((memory - self.once) // self.row)


@dataclass(frozen=True)
class Footprint:
    """What a backward pass costs if all is `kept` and if blocks are `recomputed`, and the bytes for one `sample`."""

    kept: BackwardCost
    recomputed: BackwardCost
    sample: int


def compute_dtype(unet: Unet) -> torch.dtype:
    """The precision that the UNet computes in, which may be wider than that of its weights."""
    return unet.manual_cast_dtype or unet.get_dtype()


def of(unet: Unet, grid: Sequence[int]) -> Footprint:
    """Return the footprint on latents whose height and width are `grid`."""
    itemsize = compute_dtype(unet).itemsize
    transformers = residuals = 0
    for _, factor, block in blocks(unet):
        channel = itemsize * math.prod(math.ceil(side / factor) for side in grid)
        if isinstance(block, SpatialTransformer):
            transformers += channel * block.in_channels * len(block.transformer_blocks)
        elif isinstance(block, ResBlock):
            residuals += channel * (block.channels + block.out_channels) // 2
    largest_map = itemsize * math.prod(grid) * unet.diffusion_model.model_channels
    kept, recomputed = (
        by_transformer * transformers + by_residual * residuals + _WORKING * largest_map
        for by_transformer, by_residual in zip(_KEPT_BY_TRANSFORMER, _KEPT_BY_RESIDUAL, strict=True)
    )
    block_weights = [sum(weight.numel() for weight in block.parameters()) for _, _, block in blocks(unet)]
    return Footprint(
        kept=BackwardCost(itemsize * sum(block_weights), kept),
        recomputed=BackwardCost(itemsize * max(block_weights), recomputed),
        sample=_GENERATING * largest_map,
    )
