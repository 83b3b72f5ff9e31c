"""What a node tells the editor when it has run. The scripts in web/ draw it, and the API's history holds it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from comfy_api.latest import ui
from torch import Tensor

from ..core.comfy import directories


def shown(
    text: str, *, picture: Tensor | None = None, files: Sequence[Path] = (), dataset: Path | None = None
) -> dict[str, Any]:
    """Return a node's `ui`: its text, an IMAGE, links to `files`, and the gallery and download of a `dataset`.

    The files and the dataset must lie within ComfyUI's output folder.
    """
    result: dict[str, Any] = {"text": [text]}
    if picture is not None:
        result |= ui.PreviewImage(picture).as_dict()
    if files:
        result["files"] = [
            {"filename": file.name, "subfolder": name_in_output(file.parent), "type": "output"} for file in files
        ]
    if dataset is not None:
        result["dataset"] = [name_in_output(dataset)]
    return result


def name_in_output(folder: Path) -> str:
    """Return a folder's path within ComfyUI's output folder, as the editor and ComfyUI's routes name it."""
    return folder.relative_to(directories.output_folder()).as_posix()
