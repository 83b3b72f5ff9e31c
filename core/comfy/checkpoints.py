"""Finding and loading the checkpoint that the command line or Load Model names, and saying what it is."""

from pathlib import Path

import comfy.sd
import comfy.utils
import folder_paths
import torch

from ..errors import InputError
from . import downloads, sandbox
from .model import Checkpoint, is_inpainting

SD15, SANDBOX = "sd15", "sandbox"
SD15_FILES = (downloads.SD15_FILE, "v1-5-pruned-emaonly-fp16.safetensors", "v1-5-pruned.safetensors")
INPAINTING_FILES = (downloads.INPAINTING_FILE, "sd-v1-5-inpainting-fp16.safetensors")

_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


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
    path = locate(name, inpainting=inpainting)
    parts = _parts(path) if path.is_dir() else None
    embeddings = folder_paths.get_folder_paths("embeddings")
    try:
        if parts:
            unet, text_encoder, vae = map(str, parts)
            checkpoint = Checkpoint(
                comfy.sd.load_diffusion_model(unet),
                comfy.sd.load_clip([text_encoder], embedding_directory=embeddings),
                comfy.sd.VAE(sd=comfy.utils.load_torch_file(vae)),
            )
        else:
            checkpoint = Checkpoint(
                *comfy.sd.load_checkpoint_guess_config(str(path), embedding_directory=embeddings)[:3]
            )
    except Exception as error:  # ComfyUI has no one type for a file that it cannot use
        raise InputError(f"ComfyUI cannot load {path} as a checkpoint: {error}") from error
    if checkpoint.clip is None or checkpoint.vae.first_stage_model is None:
        raise InputError(f"{path} lacks a text encoder or a VAE. Use a full SD 1.5 or SDXL checkpoint.")
    return checkpoint


def locate(name: str, *, inpainting: bool = False) -> Path:
    """Find a checkpoint's file, or its folder in diffusers' layout. SD 1.5 is downloaded if the user lacks it."""
    if name == SD15:
        return _first_installed(INPAINTING_FILES if inpainting else SD15_FILES) or downloads.sd15(inpainting=inpainting)
    if (Path(name) / "unet").is_dir():
        return Path(name)
    file = Path(name) if Path(name).is_file() else folder_paths.get_full_path("checkpoints", name)
    if file is None:
        raise InputError(f"There is no checkpoint {name!r}. Give sd15, sandbox or a .safetensors file.")
    if Path(file).suffix.lower() != ".safetensors":
        raise InputError(
            f"{file} is not a .safetensors file. Other formats are pickles, which can run code. "
            f"{SD15} gets SD 1.5, or its inpainting model, in a safe format."
        )
    return Path(file)


def description(name: str, checkpoint: Checkpoint) -> str:
    """Say which model was loaded, and on what and in which precision it will run."""
    model = checkpoint.model
    kind = "an inpainting" if is_inpainting(model) else "a text-to-image"
    dtype = model.model.manual_cast_dtype or model.model.get_dtype()
    device = model.load_device
    where = "the CPU" if device.type == "cpu" else str(device)
    if device.type == "cuda":
        where += f" ({torch.cuda.get_device_name(device)})"
    text = f"Loaded {name}, {kind} model. It runs on {where}, in {_PRECISIONS.get(dtype, dtype)}."
    if device.type == "cpu" and name != SANDBOX:
        text += " Without a GPU, the default settings take hours before the first image."
    return text


def inpainting_caution(checkpoint: Checkpoint) -> str:
    """Return what to tell a user whose method wants an inpainting model, or nothing if this is one."""
    if is_inpainting(checkpoint.model):
        return ""
    return (
        "This is a text-to-image model, where the paper uses an inpainting one, so a defect may not fit its "
        f"surroundings. For that one, choose the checkpoint {SD15} and, on Load Model, turn inpainting on."
    )


def _parts(folder: Path) -> list[Path]:
    """Find the UNet, the text encoder and the VAE. ComfyUI's own loader of such a folder would also take pickles."""
    if (folder / "text_encoder_2").exists():
        raise InputError(f"{folder} holds an SDXL model. Give SDXL as one .safetensors file.")
    found = []
    for part in downloads.PARTS:
        files = (folder / (part + ending) for ending in (downloads.HALF, ".safetensors"))
        file = next(filter(Path.is_file, files), None)
        if file is None:
            raise InputError(f"{folder} lacks {part}{downloads.HALF}. Other formats are pickles, which can run code.")
        found.append(file)
    return found


def _first_installed(names: tuple[str, ...]) -> Path | None:
    present = {Path(name).name: name for name in folder_paths.get_filename_list("checkpoints")}
    for name in names:
        if name in present:
            return Path(folder_paths.get_full_path_or_raise("checkpoints", present[name]))
    return None
