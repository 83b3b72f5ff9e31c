"""Finds ComfyUI's input and output folders, and keeps the paths that a workflow names inside them."""

from pathlib import Path

import folder_paths

from ..data.manifest import inside
from ..errors import InputError


def input_folder() -> Path:
    """Return ComfyUI's input folder, with links resolved."""
    return Path(folder_paths.get_input_directory()).resolve()


def output_folder() -> Path:
    """Return ComfyUI's output folder, with links resolved."""
    return Path(folder_paths.get_output_directory()).resolve()


def pictures() -> list[str]:
    """List the images that lie directly in the input folder."""
    files = [file.name for file in input_folder().iterdir() if file.is_file()]
    return sorted(folder_paths.filter_files_content_types(files, ["image"]))


def picture(text: str) -> Path:
    """Return the file that an image widget names. Its text may end in the name of another of ComfyUI's folders."""
    name, root = folder_paths.annotated_filepath(text)
    file = subfolder(Path(root).resolve() if root else input_folder(), name)
    if not file.is_file():
        raise InputError(f"There is no picture {name!r}. Upload it, or choose another from the list.")
    return file


def subfolder(root: Path, text: str) -> Path:
    """Return the folder below `root` that `text` names, and raise if that is `root` itself or lies outside it.

    Either kind of slash works, so that a workflow can move between operating systems.
    """
    if "\0" not in text:
        path = inside(root, text.strip().replace("\\", "/"))
        if path != root:
            return path
    raise InputError(f"{text!r} names no folder. Give one within {root}.")
