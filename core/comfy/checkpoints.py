"""Finding and loading the checkpoint that the command line or Load Model names."""

from pathlib import Path

import comfy.sd
import folder_paths
from huggingface_hub import hf_hub_download

from ..errors import InputError
from . import sandbox
from .model import Checkpoint

SD15, SANDBOX = "sd15", "sandbox"
SD15_REPOSITORY = "stable-diffusion-v1-5/stable-diffusion-v1-5"
SD15_FILES = ("v1-5-pruned-emaonly.safetensors", "v1-5-pruned-emaonly-fp16.safetensors", "v1-5-pruned.safetensors")
INPAINTING_FILES = ("sd-v1-5-inpainting.safetensors", "sd-v1-5-inpainting-fp16.safetensors")


def names() -> list[str]:
    """List what `load` takes by name. Checkpoints in other formats are pickles, and are left out."""
    files = folder_paths.get_filename_list("checkpoints")
    return [SD15, SANDBOX, *(file for file in files if file.lower().endswith(".safetensors"))]


def load(name: str, *, inpainting: bool = False) -> Checkpoint:
    """Load "sandbox", "sd15", a path, or a name in ComfyUI's checkpoint folders.

    The first two also have an inpainting form, which `inpainting` asks for.
    """
    if name == SANDBOX:
        return sandbox.load(inpainting=inpainting)
    file = locate(name, inpainting=inpainting)
    try:
        parts = comfy.sd.load_checkpoint_guess_config(
            str(file), embedding_directory=folder_paths.get_folder_paths("embeddings")
        )[:3]
    except Exception as error:  # ComfyUI has no one type for a file that it cannot use
        raise InputError(f"ComfyUI cannot load {file} as a checkpoint: {error}") from error
    checkpoint = Checkpoint(*parts)
    if checkpoint.clip is None or checkpoint.vae.first_stage_model is None:
        raise InputError(f"{file} lacks a text encoder or a VAE. Use a full SD 1.5 or SDXL checkpoint.")
    return checkpoint


def locate(name: str, *, inpainting: bool = False) -> Path:
    """Find a checkpoint's file. SD 1.5 is downloaded if the user does not have it."""
    if name == SD15:
        candidates = INPAINTING_FILES + SD15_FILES if inpainting else SD15_FILES
        return _first_installed(candidates) or _download_sd15()
    file = Path(name) if Path(name).is_file() else folder_paths.get_full_path("checkpoints", name)
    if file is None:
        raise InputError(f"There is no checkpoint {name!r}. Give sd15, sandbox or a .safetensors file.")
    if Path(file).suffix.lower() != ".safetensors":
        raise InputError(f"{file} is not a .safetensors file. Other formats are pickles, which can run code.")
    return Path(file)


def _first_installed(names: tuple[str, ...]) -> Path | None:
    present = {Path(name).name: name for name in folder_paths.get_filename_list("checkpoints")}
    for name in names:
        if name in present:
            return Path(folder_paths.get_full_path_or_raise("checkpoints", present[name]))
    return None


def _download_sd15() -> Path:
    try:
        return Path(hf_hub_download(SD15_REPOSITORY, SD15_FILES[0]))
    except Exception as error:  # refusals, network faults and a full disk have no common type
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"SD 1.5 is not among ComfyUI's checkpoints, and downloading it from Hugging Face failed ({reason}). "
            f"Put {SD15_FILES[0]} in ComfyUI's models/checkpoints, or choose another checkpoint. "
            "To try Flawsmith without it, choose the method paste or the checkpoint sandbox."
        ) from error
