"""The host's input and output folders, which no path in a workflow may leave."""

from pathlib import Path

import folder_paths

from ..data.manifest import inside
from ..errors import InputError


def input_folder() -> Path:
    return Path(folder_paths.get_input_directory()).resolve()


def output_folder() -> Path:
    return Path(folder_paths.get_output_directory()).resolve()


def subfolder(root: Path, text: str) -> Path:
    """Either kind of slash works, so that a workflow moves between systems."""
    if "\0" in text or (path := inside(root, text.strip().replace("\\", "/"))) == root:
        raise InputError(f"{text!r} names no folder. Give one within {root}.")
    return path
