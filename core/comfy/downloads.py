"""Fetches SD 1.5 from Hugging Face, in its text-to-image or its inpainting form. It asks only for safetensors."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from ..errors import InputError

SD15_REPOSITORY = "stable-diffusion-v1-5/stable-diffusion-v1-5"
SD15_FILE = "v1-5-pruned-emaonly.safetensors"

INPAINTING_REPOSITORY = "stable-diffusion-v1-5/stable-diffusion-inpainting"
INPAINTING_REVISION = "8a4288a76071f7280aedbdb3253bdb9e9d5d84bb"
INPAINTING_FILE = "sd-v1-5-inpainting.safetensors"

PARTS = ("unet/diffusion_pytorch_model", "text_encoder/model", "vae/diffusion_pytorch_model")
"""A model's three files in diffusers' layout. The repository's single file of the inpainting model is a pickle."""

HALF = ".fp16.safetensors"


def sd15(*, inpainting: bool) -> Path:
    """Return the model's file, or the folder of its parts, in Hugging Face's cache. It fetches what is missing."""
    try:
        if not inpainting:
            return Path(hf_hub_download(SD15_REPOSITORY, SD15_FILE))
        files = [hf_hub_download(INPAINTING_REPOSITORY, part + HALF, revision=INPAINTING_REVISION) for part in PARTS]
        return Path(files[0]).parents[1]
    except Exception as error:  # refusals, network faults and a full disk have no common type
        reason = str(error).strip().partition("\n")[0]
        model, file = ("SD 1.5's inpainting model", INPAINTING_FILE) if inpainting else ("SD 1.5", SD15_FILE)
        raise InputError(
            f"{model} is not among ComfyUI's checkpoints, and downloading it from Hugging Face failed ({reason}). "
            f"Put {file} in ComfyUI's models/checkpoints, or choose another checkpoint. "
            "To try Flawsmith without it, choose the method paste or the checkpoint sandbox."
        ) from error
