"""The text encoders behind a CLIP: one for SD 1.5 and 2, two for SDXL. A token's vector is all of theirs, joined."""

from typing import Any, NamedTuple

from torch import Tensor

from ..errors import InputError
from .model import Clip


class Encoder(NamedTuple):
    """`key` names its part of what `Clip.tokenize` returns."""

    key: str
    tokenizer: Any
    network: Any

    @property
    def width(self) -> int:
        return int(self.network.transformer.get_input_embeddings().embedding_dim)


def encoders(clip: Clip) -> list[Encoder]:
    """In the order in which their outputs are joined."""
    parts = {key: [getattr(of, f"clip_{key}", None) for of in (clip.tokenizer, clip.cond_stage_model)] for key in "lhg"}
    if not (found := [Encoder(key, *pair) for key, pair in parts.items() if None not in pair]):
        raise InputError(
            "This text encoder is not Stable Diffusion's. Connect the CLIP of an SD 1.5 or SDXL checkpoint."
        )
    return found


def shares(clip: Clip, vectors: Tensor) -> list[tuple[Encoder, Tensor]]:
    """Each encoder with its own part of (tokens, width) vectors."""
    found = encoders(clip)
    return list(zip(found, vectors.split([encoder.width for encoder in found], dim=1), strict=True))
