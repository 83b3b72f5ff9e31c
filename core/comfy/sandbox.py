"""Builds the small sandbox model as real MODEL, CLIP and VAE objects, as the stock loader refuses so narrow a UNet."""

from pathlib import Path

import comfy.latent_formats
import comfy.model_base
import comfy.model_management
import comfy.sd
import comfy.supported_models
import folder_paths
import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.model_patcher import ModelPatcher
from safetensors.torch import load_file

from . import sandbox_vae
from .model import LATENT_SIDE, PRESETS, Checkpoint

WEIGHTS = Path(__file__).parents[1] / "assets" / "sandbox"
SIDE = 32
TEXT_WIDTH = 64
INPUT_WEIGHT = "input_blocks.0.0.weight"

SD15_TOPOLOGY = {
    "image_size": 32,
    "in_channels": 4,
    "out_channels": 4,
    "num_res_blocks": [2, 2, 2, 2],
    "channel_mult": [1, 2, 4, 4],
    "transformer_depth": [1] * 6 + [0] * 2,
    "transformer_depth_middle": 1,
    "transformer_depth_output": [1] * 9 + [0] * 3,
    "use_spatial_transformer": True,
    "use_linear_in_transformer": False,
    "use_temporal_attention": False,
    "use_temporal_resblock": False,
    "use_checkpoint": False,
    "adm_in_channels": None,
    "legacy": False,
}
_UNET = {"model_channels": 32, "channel_mult": [1, 2, 2, 2], "context_dim": TEXT_WIDTH}
_TEXT = {"hidden_size": TEXT_WIDTH, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}


class _LatentFormat(comfy.latent_formats.LatentFormat):
    spacial_downscale_ratio = sandbox_vae.CELL
    latent_rgb_factors = (*sandbox_vae.LATENT_TO_RGB.tolist(), [0.0, 0.0, 0.0])


def blank_model(*, inpainting: bool) -> ModelPatcher:
    """Return the UNet with its weights unset. It predicts v, which so small a network learns far sooner than noise."""
    config = comfy.supported_models.SD15(SD15_TOPOLOGY | _UNET | {"in_channels": 9 if inpainting else 4})
    config.unet_config |= {"num_heads": -1, "num_head_channels": 32}
    config.latent_format = _LatentFormat()
    config.set_inference_dtype(torch.float32, None)
    model = comfy.model_base.BaseModel(config, model_type=comfy.model_base.ModelType.V_PREDICTION)
    if inpainting:
        model.set_inpaint()
    for module in model.modules():
        if isinstance(module, torch.nn.GroupNorm):
            module.num_groups = 4  # the usual 32 would leave one channel a group, which erases mean colour
    patcher = _patcher(model, comfy.model_management.get_torch_device())
    patcher.set_attachments(LATENT_SIDE, SIDE)
    patcher.set_attachments(PRESETS, ("blended", "fast"))
    return patcher


def blank_clip() -> comfy.sd.CLIP:
    """Return the text encoder with its weights unset, and with ComfyUI's own tokenizer."""
    return comfy.sd.CLIP(
        target=comfy.supported_models.SD15({}).clip_target(),
        embedding_directory=folder_paths.get_folder_paths("embeddings"),
        model_options={"clip_l_model_config": _TEXT, "dtype": torch.float32},
    )


def load_autoencoder(folder: Path) -> sandbox_vae.Autoencoder:
    """Load the frozen autoencoder from a folder of sandbox weights."""
    autoencoder = sandbox_vae.Autoencoder()
    autoencoder.load_state_dict(load_file(folder / "vae.safetensors"))
    return autoencoder.eval().requires_grad_(False)


def load(*, inpainting: bool = False) -> Checkpoint:
    """Load the trained sandbox model, in its text-to-image or its inpainting form.

    Both forms share one file: text-to-image leaves out the five input channels that only inpainting uses.
    """
    model = blank_model(inpainting=inpainting)
    unet_weights = _load_fp32(WEIGHTS / "unet.safetensors")
    in_channels = 9 if inpainting else 4
    unet_weights[INPUT_WEIGHT] = unet_weights[INPUT_WEIGHT][:, :in_channels]
    model.model.diffusion_model.load_state_dict(unet_weights)
    clip = blank_clip()
    clip.cond_stage_model.clip_l.transformer.load_state_dict(_load_fp32(WEIGHTS / "text.safetensors"))
    return Checkpoint(model, clip, comfy_vae(load_autoencoder(WEIGHTS), sandbox_vae.CELL))


def _load_fp32(file: Path) -> dict[str, torch.Tensor]:
    return {name: weight.float() for name, weight in load_file(file).items()}


def _patcher(module: torch.nn.Module, device: torch.device) -> ModelPatcher:
    return ModelPatcher(module, load_device=device, offload_device=torch.device("cpu"))


def comfy_vae(autoencoder: torch.nn.Module, cell: int) -> comfy.sd.VAE:
    """Wrap our autoencoder as a VAE. ComfyUI wraps only its own networks, so build the smallest and swap ours in."""
    shape = {"ch": 32, "ch_mult": [1], "num_res_blocks": 1, "attn_resolutions": [], "resolution": 32}
    channels = {"in_channels": 3, "out_ch": 3, "z_channels": 4, "double_z": True}
    params = {"embed_dim": 4, "ddconfig": shape | channels}
    vae = comfy.sd.VAE(sd=AutoencoderKL(**params).state_dict(), config={"params": params}, dtype=torch.float32)
    vae.first_stage_model = autoencoder
    vae.patcher = _patcher(autoencoder, vae.device)
    vae.size = None
    vae.disable_offload = True
    vae.downscale_ratio = vae.upscale_ratio = cell
    return vae
