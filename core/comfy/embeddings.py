"""Saves a token from textual inversion in ComfyUI's embeddings folder, where any prompt can use it."""

import re
from pathlib import Path

import folder_paths
from safetensors.torch import save
from torch import Tensor

from ..data.files import numbered
from ..errors import InputError
from .encoders import shares
from .model import Clip

GOOD = "_good"
"""This suffix turns a defect token's name into the name of its companion, which stands for the good surface."""


def require_name(name: str) -> None:
    """Raise unless `name` can serve both as one word in a prompt and as one file name in the folder."""
    if not re.fullmatch(r"\w[\w-]{0,59}", name.removesuffix(GOOD)):
        raise InputError(
            f"{name!r} cannot name an embedding. Use up to 60 letters, digits, _ and -, such as nut_crack."
        )


def store(clip: Clip, vectors: Tensor, name: str) -> str:
    """Save a token's vectors as an embedding, and return the text that stands for it in a prompt.

    If a different embedding already has the name, a number is added to it. An identical file is reused.
    """
    require_name(name)
    parts = {f"clip_{encoder.key}": part.contiguous() for encoder, part in shares(clip, vectors)}
    content = save(parts if len(parts) > 1 else {"emb_params": vectors.contiguous()})
    folders = [Path(folder) for folder in folder_paths.get_folder_paths("embeddings")]
    # ComfyUI looks for a prompt's embedding in every folder and subfolder, so the name must be free in all of them.
    existing: list[Path] = []
    for folder in folders:
        relative_paths, _ = folder_paths.recursive_search(str(folder))
        existing += [folder / path for path in relative_paths]
    for stem in numbered(name):
        target = folders[0] / f"{stem}.safetensors"
        namesakes = [file for file in existing if file.stem.casefold() == stem.casefold()]
        if not namesakes:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                file.write(content)
            break
        if namesakes == [target] and target.read_bytes() == content:
            break
    return f"embedding:{stem}"
