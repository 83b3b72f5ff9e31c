"""Flawsmith makes labelled defect images from a few real defects and photos of good parts.

ComfyUI imports this folder as a node pack. Python programs call `generate`, `evaluate` and the like.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from comfy_api.latest import ComfyExtension

    from .core.api import compare, discard, doctor, evaluate, generate, preview, remake, share
    from .core.errors import InputError

__all__ = ["InputError", "compare", "discard", "doctor", "evaluate", "generate", "preview", "remake", "share"]

WEB_DIRECTORY = "web"
"""Holds the editor's scripts and the nodes' help pages."""


async def comfy_entrypoint() -> "ComfyExtension":
    """Give ComfyUI the nodes. They import ComfyUI, so they are not imported until it asks."""
    from .nodes import Flawsmith

    return Flawsmith()


def __getattr__(name: str) -> Any:
    """Import the Python API at its first use, since it brings in PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .core import api

    return getattr(api, name)
