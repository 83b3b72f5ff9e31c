"""Trains the sandbox model's autoencoder."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from tqdm import trange

from ...core.comfy.sandbox_vae import Autoencoder
from .examples import pair_batch

_DETAIL_NOISE = 0.03  # with the penalty on its size, this settles the detail channel's scale


def train(folder: Path, steps: int) -> None:
    """Train the autoencoder on drawn examples, and save it in `folder` as vae.safetensors."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    autoencoder = Autoencoder()
    optimiser = torch.optim.AdamW(autoencoder.parameters(), weight_decay=0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.1)
    bar = trange(steps, desc="autoencoder", mininterval=10)
    for _ in bar:
        pixels = torch.stack([example.image for example in pair_batch(rng, side=64, pairs=6)])
        latent = autoencoder.encode(pixels)
        decoded = autoencoder.decode(latent + _DETAIL_NOISE * torch.randn_like(latent))
        error = F.smooth_l1_loss(decoded, pixels, beta=0.1)
        detail_penalty = 1e-3 * latent[:, 3].square().mean()
        optimiser.zero_grad()
        (error + detail_penalty).backward()
        optimiser.step()
        schedule.step()
        bar.set_postfix(error=error.item(), detail=latent[:, 3].std().item(), refresh=False)
    save_file(autoencoder.state_dict(), folder / "vae.safetensors")
