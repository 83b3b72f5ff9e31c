"""Flawsmith: labelled defect images from one real defect and some good parts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from comfy_api.latest import ComfyExtension

WEB_DIRECTORY = "web"
"""Holds the nodes' help pages."""


async def comfy_entrypoint() -> "ComfyExtension":
    """Called by ComfyUI. The import waits until then, so that the command line can first find a host."""
    from .nodes import Flawsmith

    return Flawsmith()
