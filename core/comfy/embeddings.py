"""Saves tokens from textual inversion in ComfyUI's embeddings folder, where any prompt can use them."""

import re
from collections.abc import Mapping
from pathlib import Path

import folder_paths
from safetensors.torch import save
from torch import Tensor

from ..data.files import numbered
from ..errors import InputError
from . import saved
from .encoders import shares
from .model import Clip

GOOD = "_good"
"""This suffix turns a defect token's name into the name of its companion, which stands for the good surface."""

_KEYS = ("emb_params", "clip_l")


def require_name(name: str) -> None:
    """Raise unless `name` can serve both as one word in a prompt and as one file name in the folder."""
    if not re.fullmatch(r"\w[\w-]{0,59}", name):
        raise InputError(
            f"{name!r} cannot name an embedding. Use up to 60 letters, digits, _ and -, such as nut_crack."
        )


def store(clip: Clip, name: str, defect: Tensor, good: Tensor | None = None) -> list[Path]:
    """Save a defect's token and any good one, and return their files.

    If other embeddings have either name, both get the same number. Identical files are reused, and become the newest.
    """
    require_name(name)
    folders = _folders()
    # ComfyUI looks for a prompt's embedding in every folder and subfolder, so a name must be free in all of them.
    existing = [folder / path for folder in folders for path in folder_paths.recursive_search(str(folder))[0]]
    tokens = {"": defect} if good is None else {"": defect, GOOD: good}
    contents = {ending: _content(clip, vectors) for ending, vectors in tokens.items()}
    for stem in numbered(name):
        files = {folders[0] / f"{stem}{ending}{saved.SUFFIX}": content for ending, content in contents.items()}
        if _are_free(stem, files, existing):
            break
    folders[0].mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        if file.exists():
            file.touch()
        else:
            file.write_bytes(content)
    return list(files)


def in_prompt(file: Path | str) -> str:
    """Return the text that stands for an embedding in a prompt, given its path within the folder."""
    return f"embedding:{str(file).removesuffix(saved.SUFFIX)}"


def pairs() -> dict[str, str | None]:
    """Map the file of each saved token, newest first, to that of its good companion if it has one."""
    files = saved.newest_first(_folders(), _KEYS)
    companions = {file: file.removesuffix(saved.SUFFIX) + GOOD + saved.SUFFIX for file in files}
    paired = set(companions.values())
    return {file: good if good in companions else None for file, good in companions.items() if file not in paired}


def _folders() -> list[Path]:
    return [Path(folder) for folder in folder_paths.get_folder_paths("embeddings")]


def _content(clip: Clip, vectors: Tensor) -> bytes:
    parts = {f"clip_{encoder.key}": part.contiguous() for encoder, part in shares(clip, vectors)}
    return save(parts if len(parts) > 1 else {"emb_params": vectors.contiguous()})


def _are_free(stem: str, files: Mapping[Path, bytes], existing: list[Path]) -> bool:
    """Return whether every file that has one of this pair's names already is the very one that would be written."""
    names = {stem.casefold(), (stem + GOOD).casefold()}
    return all(file in files and file.read_bytes() == files[file] for file in existing if file.stem.casefold() in names)
