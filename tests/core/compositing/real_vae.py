"""SD 1.5's own autoencoder, with its results kept on disk because a pass takes seconds on a CPU."""

import hashlib
from functools import cache

import torch

from flawsmith.core.comfy.sampling import through_vae


@cache
def load():
    import comfy.sd
    import comfy.utils
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors")
    # A CPU without instructions for bf16 takes many times as long in it.
    quick = torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()
    return comfy.sd.VAE(sd=comfy.utils.load_torch_file(file), dtype=torch.bfloat16 if quick else torch.float32)


def autoencode(folder, pixels):
    """Encode and decode an (H, W, 3) picture, or read the result from the folder."""
    return _kept(folder, pixels, "", through_vae)


def encode(folder, pixels):
    """Return a picture's latent, in the UNet's scale."""
    return 0.18215 * _kept(folder, pixels, "_latent", lambda vae, picture: vae.encode(picture[None]))


def _kept(folder, pixels, ending, compute):
    levels = (pixels * 255).round().byte()
    file = folder / f"{hashlib.sha256(levels.numpy().tobytes()).hexdigest()}{ending}.pt"
    if not file.exists():
        unfinished = file.with_suffix(".part")
        torch.save(compute(load(), levels / 255).half(), unfinished)
        unfinished.replace(file)
    return torch.load(file).float()
