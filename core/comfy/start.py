"""Makes ComfyUI importable outside its server. There, call `start` before importing anything else in this folder."""

import sys
from pathlib import Path

import torch

from ..data.environment import Environment
from ..errors import InputError


def has_gpu() -> bool:
    """Return whether PyTorch can use a CUDA, Apple or Intel GPU."""
    return torch.cuda.is_available() or torch.backends.mps.is_available() or torch.xpu.is_available()


def gpu_advice() -> str:
    """Say how a machine on which PyTorch finds no GPU could get to use one."""
    if torch.version.cuda or torch.version.hip:
        return f"PyTorch {torch.__version__} is built for a GPU: if you have one, update its driver."
    return (
        f"PyTorch {torch.__version__} is not built for an NVIDIA or AMD GPU: if you have one, install its driver, and "
        f"the build that pytorch.org/get-started/locally names for it, with {sys.executable} -m pip."
    )


def start(*, cpu: bool = False, lowvram: bool = False) -> None:
    """Import the ComfyUI at COMFYUI_PATH. It runs on the CPU if `cpu` is set or if there is no GPU."""
    root = Path(Environment().comfyui_path).expanduser().resolve()
    if not (root / "comfy" / "sd.py").is_file():
        raise InputError("ComfyUI was not found. Set COMFYUI_PATH to the folder that holds its main.py.")
    sys.path.insert(0, str(root))

    from comfy.cli_args import args

    args.cpu = cpu or not has_gpu()
    args.lowvram = lowvram
    try:
        import comfy.sd  # noqa: F401
    except ModuleNotFoundError as error:
        raise InputError(
            f"ComfyUI needs {error.name}, which this Python lacks. Run: pip install -r {root / 'requirements.txt'}"
        ) from error
    extra_paths = root / "extra_model_paths.yaml"
    if extra_paths.is_file():
        from utils.extra_config import load_extra_path_config

        load_extra_path_config(str(extra_paths))
