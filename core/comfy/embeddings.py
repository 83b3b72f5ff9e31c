"""Saving a learned token among ComfyUI's embeddings."""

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
"""Ends the name of a defect token's good one."""


def require_name(name: str) -> None:
    """A name has to stay one word in a prompt, and one file in the folder."""
    if not re.fullmatch(r"\w[\w-]{0,59}", name.removesuffix(GOOD)):
        raise InputError(
            f"{name!r} cannot name an embedding. Use up to 60 letters, digits, _ and -, such as nut_crack."
        )


def store(clip: Clip, vectors: Tensor, name: str) -> str:
    """The text that stands for the saved vectors in a prompt. A name that another embedding has gets a number."""
    require_name(name)
    parts = {f"clip_{encoder.key}": part.contiguous() for encoder, part in shares(clip, vectors)}
    content = save(parts if len(parts) > 1 else {"emb_params": vectors.contiguous()})
    folders = [Path(folder) for folder in folder_paths.get_folder_paths("embeddings")]
    # A prompt searches every folder and subfolder for a name.
    files = [folder / file for folder in folders for file in folder_paths.recursive_search(str(folder))[0]]
    for stem in numbered(name):
        target = folders[0] / f"{stem}.safetensors"
        rivals = [file for file in files if file.stem.casefold() == stem.casefold()]
        if not rivals:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                file.write(content)
        if not rivals or (rivals == [target] and target.read_bytes() == content):
            break
    return f"embedding:{stem}"
