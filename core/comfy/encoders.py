"""Finds the text encoders inside a ComfyUI CLIP object: one for SD 1.5 and SD 2, and two for SDXL.

Flawsmith treats a token's vector as the concatenation of its vectors in all the encoders.
"""

from typing import Any, NamedTuple

from torch import Tensor

from ..errors import InputError
from .model import Clip


class Encoder(NamedTuple):
    """One text encoder with its tokenizer. `key` is its key in the dictionary that `Clip.tokenize` returns."""

    key: str
    tokenizer: Any
    network: Any

    @property
    def width(self) -> int:
        """The length of a token's vector in this encoder."""
        return int(self.network.transformer.get_input_embeddings().embedding_dim)


def encoders(clip: Clip) -> list[Encoder]:
    """Return the CLIP's text encoders, in the order in which their outputs are concatenated."""
    found = []
    for key in ("l", "h", "g"):
        tokenizer = getattr(clip.tokenizer, f"clip_{key}", None)
        network = getattr(clip.cond_stage_model, f"clip_{key}", None)
        if tokenizer is not None and network is not None:
            found.append(Encoder(key, tokenizer, network))
    if not found:
        raise InputError(
            "This text encoder is not Stable Diffusion's. Connect the CLIP of an SD 1.5 or SDXL checkpoint."
        )
    return found


def shares(clip: Clip, vectors: Tensor) -> list[tuple[Encoder, Tensor]]:
    """Split (tokens, width) vectors along their width, and pair each encoder with its own part."""
    found = encoders(clip)
    parts = vectors.split([encoder.width for encoder in found], dim=1)
    return list(zip(found, parts, strict=True))
