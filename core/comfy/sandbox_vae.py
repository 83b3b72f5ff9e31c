"""Defines the sandbox model's autoencoder, in which each latent cell stands for 4 x 4 pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CELL = 4
_WIDTH = 48
_GAIN = 1.5  # brings the latent's standard deviation near 1

# Orthonormal rows: brightness, red against blue, green against both.
_OPPONENT = F.normalize(torch.tensor([[1.0, 1.0, 1.0], [1.0, 0.0, -1.0], [-1.0, 2.0, -1.0]]), dim=1)
LATENT_TO_RGB = _OPPONENT / _GAIN


def _network(channels_in: int, channels_out: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels_in, _WIDTH, 3, padding=1, padding_mode="replicate"),
        nn.SiLU(),
        nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, padding_mode="replicate"),
        nn.SiLU(),
        nn.Conv2d(_WIDTH, channels_out, 3, padding=1, padding_mode="replicate"),
    )


def _enlarge(colours: Tensor) -> Tensor:
    return F.interpolate(colours, scale_factor=CELL, mode="bicubic")


class Autoencoder(nn.Module):
    """An autoencoder whose latent has three fixed channels for a cell's mean colour, and a learned one for its detail.

    Fixing the colour channels keeps colours exact and the UNet's task small.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = _network(3 * CELL**2, 1)
        self.decoder = _network(4, 3 * CELL**2)

    def encode(self, pixels: Tensor) -> Tensor:
        """Encode (B, 3, H, W) pixels in [-1, 1] as a latent of four channels."""
        means = F.avg_pool2d(pixels, CELL)
        residual = pixels - _enlarge(means)
        detail = self.encoder(4 * F.pixel_unshuffle(residual, CELL))
        colours = torch.einsum("bchw,kc->bkhw", means, _GAIN * _OPPONENT.to(means))
        return torch.cat([colours, detail], dim=1)

    def decode(self, latent: Tensor) -> Tensor:
        """Decode a latent to (B, 3, H, W) pixels in about [-1, 1]."""
        means = torch.einsum("bkhw,kc->bchw", latent[:, :3], LATENT_TO_RGB.to(latent))
        residual = F.pixel_shuffle(self.decoder(latent), CELL) / 4
        return _enlarge(means) + residual
