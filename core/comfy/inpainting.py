"""Encodes images and their masks into the latents that ordinary and inpainting models need."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from comfy.model_base import BaseModel
from torch import Tensor

from ..diffusion.cells import latent_cells
from . import autoencoder
from .model import Vae


@dataclass(frozen=True, eq=False)
class MaskedLatents:
    """A batch of masked images in latent space.

    `latents` are the images' VAE latents, and `cells` marks the latent cells that their masks touch. `blanked` are the
    latents of the same images with those cells painted grey, which only an inpainting model needs.
    """

    latents: Tensor
    cells: Tensor
    blanked: Tensor | None

    @classmethod
    def encode(
        cls, vae: Vae, pixels: Tensor, masks: Tensor, *, blank: bool = True, latents: Tensor | None = None
    ) -> "MaskedLatents":
        """Encode (B, H, W, 3) images with their (B, H, W) masks. Give their `latents` if those are known already.

        With `blank`, every cell that a mask touches is blanked. ComfyUI's own inpainting nodes shrink the mask to the
        latent's size instead, which loses a thin one.
        """
        pixels = vae.vae_encode_crop_pixels(pixels)
        if latents is None:
            latents = autoencoder.encode(vae, pixels)
        cells = torch.stack([latent_cells(mask, latents.shape[2:]) for mask in masks])
        if not blank:
            return cls(latents, cells, None)
        holes = F.interpolate(cells[:, None].float(), pixels.shape[1:3])[:, 0] > 0
        blanked = autoencoder.encode(vae, pixels.masked_fill(holes[..., None].to(pixels.device), 0.5))
        return cls(latents, cells, blanked)

    def concat(self, unet: BaseModel, device: torch.device) -> Tensor | None:
        """Return the five extra input channels that an inpainting model takes, or None for any other model."""
        return unet.concat_cond(
            noise=self.latents, device=device, concat_mask=self.cells.float(), concat_latent_image=self.blanked
        )
