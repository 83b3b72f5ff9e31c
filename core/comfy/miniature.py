"""A checkpoint that does almost no arithmetic, but has SD 1.5's window: 512 px, in 64 x 64 cells.

It draws nothing of use. A job makes the same calls to it as to SD 1.5, so the calls can be counted on any machine.
"""

import comfy.model_management
import comfy.supported_models
import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from torch import Tensor, nn

from . import sandbox
from .model import Checkpoint

_CELL = 8

# The only attention layer is the decoder's first, on a grid of 8 x 8.
_UNET = {
    "model_channels": 32,
    "context_dim": sandbox.TEXT_WIDTH,
    "channel_mult": [1, 1, 1, 1],
    "num_res_blocks": [0, 0, 0, 0],
    "transformer_depth": [],
    "transformer_depth_middle": -2,
    "transformer_depth_output": [0, 0, 0, 1],
}


class _Pooling(nn.Module):
    """An autoencoder whose latent is each cell's mean colour, and its mean grey."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.AvgPool2d(_CELL)
        self.decoder = nn.Upsample(scale_factor=_CELL)

    def encode(self, pixels: Tensor) -> Tensor:
        means = self.encoder(pixels)
        return torch.cat([means, means.mean(1, keepdim=True)], dim=1)

    def decode(self, latent: Tensor) -> Tensor:
        return self.decoder(F.hardtanh(latent[:, :3]))


def load() -> Checkpoint:
    config = comfy.supported_models.SD15(sandbox.SD15_TOPOLOGY | _UNET)
    config.set_inference_dtype(torch.float32, None)
    unet = config.get_model({})
    generator = torch.Generator().manual_seed(0)
    for weight in unet.parameters():
        weight.data.normal_(std=0.05, generator=generator)
    model = ModelPatcher(unet, comfy.model_management.get_torch_device(), torch.device("cpu"))
    return Checkpoint(model, sandbox.load().clip, sandbox.comfy_vae(_Pooling(), _CELL))
