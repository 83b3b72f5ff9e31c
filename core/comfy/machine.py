"""Describes the software and the memory that ComfyUI runs with, for a bug report."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import comfy.model_management
import comfyui_version
import torch

from .memory import unload_models
from .model import Model

_PROJECT = Path(__file__).parents[2] / "pyproject.toml"


def software() -> str:
    return (
        f"Flawsmith {_own_version()}, ComfyUI {comfyui_version.__version__}, PyTorch {torch.__version__}, "
        f"Python {platform.python_version()}, {platform.system()} on {platform.machine()}."
    )


def _own_version() -> str:
    """A checkout has its project file, and an installed package has its metadata instead."""
    if _PROJECT.is_file():
        return re.findall(r'^version = "(.+)"', _PROJECT.read_text("utf-8"), re.MULTILINE)[0]
    return version("flawsmith")


def total_memory(model: Model) -> int:
    return int(comfy.model_management.get_total_memory(model.load_device))


def usable_memory(model: Model) -> int:
    """The bytes of its device that a model and its work may take, once ComfyUI has unloaded all that it can."""
    unload_models()
    free = comfy.model_management.get_free_memory(model.load_device)
    return int(free - comfy.model_management.extra_reserved_memory())


def loading_mode(model: Model) -> str:
    """Say how a loaded model's weights are held."""
    stored = str(model.model_dtype()).removeprefix("torch.")
    if getattr(model, "is_dynamic", bool)():
        return f"{stored} weights under dynamic VRAM"
    return f"{stored} weights, {model.loaded_size() / model.model_size():.0%} of them on the device"
