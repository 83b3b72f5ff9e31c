"""Trains the sandbox model's autoencoder."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from tqdm import trange

from ...core.comfy.sandbox_vae import Autoencoder
from .examples import pair

_DETAIL_NOISE = 0.03  # with the penalty on its size, this settles the detail channel's scale


def train(folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    autoencoder = Autoencoder()
    optimiser = torch.optim.AdamW(autoencoder.parameters(), weight_decay=0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.1)
    for _ in (bar := trange(steps, desc="autoencoder", mininterval=10)):
        pixels = torch.stack([example.image for _ in range(6) for example in pair(rng, 64)])
        latent = autoencoder.encode(pixels)
        error = F.smooth_l1_loss(
            autoencoder.decode(latent + _DETAIL_NOISE * torch.randn_like(latent)), pixels, beta=0.1
        )
        optimiser.zero_grad()
        (error + 1e-3 * latent[:, 3].square().mean()).backward()
        optimiser.step()
        schedule.step()
        bar.set_postfix(error=error.item(), detail=latent[:, 3].std().item(), refresh=False)
    save_file(autoencoder.state_dict(), folder / "vae.safetensors")
