"""Gives the benchmarks what they need of ComfyUI: SD 1.5's shapes, its stock loader and sampler, and its folders."""

from pathlib import Path
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.sd
import comfy.supported_models
import folder_paths
import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.ldm.modules.diffusionmodules.model import pytorch_attention
from comfy.model_patcher import ModelPatcher
from torch import Tensor, nn

from . import prompt
from .model import Checkpoint
from .passes import back_end
from .sandbox import SD15_TOPOLOGY

UNET = "model.diffusion_model."
_VAE = {"ch": 128, "ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "resolution": 256}
_VAE_CHANNELS = {"in_channels": 3, "out_ch": 3, "z_channels": 4, "double_z": True}


def _config(dtype: torch.dtype, *, inpainting: bool = False) -> Any:
    shape = {"model_channels": 320, "context_dim": 768, "in_channels": 9 if inpainting else 4}
    config = comfy.supported_models.SD15(SD15_TOPOLOGY | shape)
    config.set_inference_dtype(dtype, None)
    return config


def sd15_shapes(*, inpainting: bool) -> dict[str, torch.Size]:
    """Return the name and shape of every weight in an SD 1.5 checkpoint."""
    config = _config(torch.float16, inpainting=inpainting)
    parts = {
        UNET: config.get_model({}).diffusion_model,
        "cond_stage_model.transformer.": comfy.sd.CLIP(config.clip_target()).cond_stage_model.clip_l.transformer,
        "first_stage_model.": AutoencoderKL(embed_dim=4, ddconfig=_VAE | _VAE_CHANNELS),
    }
    shapes: dict[str, torch.Size] = {}
    for prefix, part in parts.items():
        shapes |= {prefix + name: weight.shape for name, weight in part.state_dict().items()}
    return shapes


class _Unmoved(ModelPatcher):
    """A model whose weights stay where they are, whatever ComfyUI asks."""

    def partially_load(self, *_args: Any, **_kwargs: Any) -> int:
        return 0

    def unpatch_model(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def clone(self, *args: Any, **kwargs: Any) -> "_Unmoved":
        clone = super().clone(*args, **kwargs)
        clone.__class__ = _Unmoved
        return clone


def sd15_on_meta(dtype: torch.dtype) -> tuple[ModelPatcher, comfy.sd.CLIP, AutoencoderKL]:
    """Return SD 1.5's model, CLIP and bare autoencoder with meta tensors for weights, which have no memory.

    To their callers, the first two seem to run on the CPU.
    """
    cpu, meta = torch.device("cpu"), torch.device("meta")
    config = _config(dtype)
    unet = config.get_model({}, device=meta)
    unet.device = cpu

    def moved(value: Any) -> Any:
        return value.to(meta) if isinstance(value, Tensor) else value

    def on_meta(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        return tuple(map(moved, args)), {name: moved(value) for name, value in kwargs.items()}

    unet.diffusion_model.register_forward_pre_hook(on_meta, with_kwargs=True)
    unet.diffusion_model.register_forward_hook(lambda _module, _args, output: output.cpu())
    options = {"dtype": torch.float16, "initial_device": meta, "load_device": cpu, "offload_device": meta}
    clip = comfy.sd.CLIP(config.clip_target(), model_options=options)
    clip.patcher = _Unmoved(clip.cond_stage_model, load_device=cpu, offload_device=cpu)
    with meta:
        autoencoder = AutoencoderKL(embed_dim=4, ddconfig=_VAE | _VAE_CHANNELS).to(dtype)
    for half in (autoencoder.encoder, autoencoder.decoder):
        half.mid.attn_1.optimized_attention = pytorch_attention  # as on a GPU
    return _Unmoved(unet, load_device=cpu, offload_device=cpu), clip, autoencoder


def checkpoint_from(weights: dict[str, Tensor], dtype: torch.dtype | None = None) -> Checkpoint:
    """Build a checkpoint from weights in memory as the stock loader does, in `dtype` or else ComfyUI's own choice."""
    options = {} if dtype is None else {"dtype": dtype}
    model, clip, vae, *_ = comfy.sd.load_state_dict_guess_config(dict(weights), model_options=options)
    return Checkpoint(model, clip, vae)


def bare_unet(weights: dict[str, Tensor]) -> nn.Module:
    """Return the UNet as a plain fp32 module on ComfyUI's device, with ordinary tensors that autograd accepts."""
    with torch.inference_mode(False):
        unet = _config(torch.float32).get_model({}).diffusion_model
        unet.load_state_dict({name.removeprefix(UNET): value for name, value in weights.items() if UNET in name})
        return unet.to(comfy.model_management.get_torch_device()).requires_grad_(False)


def plain_image(checkpoint: Checkpoint, steps: int, *, fused: bool = False) -> Tensor:
    """Generate one guided 512 px image as KSampler and VAE Decode do.

    `fused` replaces ComfyUI's slower CPU attention with PyTorch's fused one.
    """
    model, clip, vae = checkpoint
    if fused:
        model = model.clone()
        model.model_options["transformer_options"].update(back_end({}, model.load_device))
    positive = prompt.encode(clip, "a photo")
    negative = prompt.encode(clip, "")
    latent = torch.zeros(1, 4, 64, 64)
    noise = comfy.sample.prepare_noise(latent, 0)
    samples = comfy.sample.sample(
        model, noise, steps, 7.5, "euler", "normal", positive, negative, latent, disable_pbar=True
    )
    return vae.decode(samples)


def work_in(folder: Path) -> None:
    """Make `folder` both the input and the output folder of ComfyUI."""
    folder_paths.set_input_directory(str(folder))
    folder_paths.set_output_directory(str(folder))


def unload() -> None:
    """Unload every model, and release the device memory that PyTorch has cached."""
    comfy.model_management.unload_all_models()
    comfy.model_management.soft_empty_cache()
