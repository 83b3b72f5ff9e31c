"""The sandbox model's autoencoder: 4 x 4 pixels to a cell of three mean colours and one learned detail."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CELL = 4
_WIDTH = 48
_GAIN = 1.5  # brings the latent's spread near 1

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
    """Pixels are in [-1, 1]. Fixing the colour channels keeps colours exact and the UNet's task small."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = _network(3 * CELL**2, 1)
        self.decoder = _network(4, 3 * CELL**2)

    def encode(self, pixels: Tensor) -> Tensor:
        means = F.avg_pool2d(pixels, CELL)
        detail = self.encoder(4 * F.pixel_unshuffle(pixels - _enlarge(means), CELL))
        return torch.cat([torch.einsum("bchw,kc->bkhw", means, _GAIN * _OPPONENT.to(means)), detail], dim=1)

    def decode(self, latent: Tensor) -> Tensor:
        means = torch.einsum("bkhw,kc->bchw", latent[:, :3], LATENT_TO_RGB.to(latent))
        return _enlarge(means) + F.pixel_shuffle(self.decoder(latent), CELL) / 4
