"""Pictures with a coarse mask, encoded as ordinary and inpainting models need them."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from comfy.model_base import BaseModel
from torch import Tensor

from ..diffusion.cells import latent_region
from .model import Vae


@dataclass(frozen=True, eq=False)
class MaskedLatents:
    """VAE latents of the pictures, the cells that their masks touch, and latents with those cells grey."""

    latents: Tensor
    cells: Tensor
    blanked: Tensor

    @classmethod
    def encode(cls, vae: Vae, pixels: Tensor, masks: Tensor) -> "MaskedLatents":
        """Whole cells are blanked. The host's own inpainting nodes shrink the mask, and lose a thin one."""
        pixels = vae.vae_encode_crop_pixels(pixels)
        latents = vae.encode(pixels).float().cpu()
        cells = torch.stack([latent_region(mask, latents.shape[2:]).cells for mask in masks])
        holes = F.interpolate(cells[:, None].float(), pixels.shape[1:3])[:, 0, ..., None] > 0
        return cls(latents, cells, vae.encode(pixels.masked_fill(holes, 0.5)).float().cpu())

    def __getitem__(self, rows: Tensor) -> "MaskedLatents":
        return MaskedLatents(self.latents[rows], self.cells[rows], self.blanked[rows])

    def concat(self, unet: BaseModel, device: torch.device) -> Tensor | None:
        """The five extra input channels of an inpainting model, and None for any other."""
        return unet.concat_cond(
            noise=self.latents, device=device, concat_mask=self.cells.float(), concat_latent_image=self.blanked
        )
