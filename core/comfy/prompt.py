"""Prompts: encoding them, and finding a word's tokens."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..errors import InputError
from .encoders import encoders, shares
from .model import Clip, Conditioning


@dataclass(frozen=True, eq=False)
class Encoded:
    """Prompts as a UNet takes them: the (rows, tokens, width) that cross-attention reads, and each row's extras."""

    context: Tensor
    extras: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, conditioning: Conditioning) -> "Encoded":
        if (count := len(conditioning)) != 1:
            raise InputError(f"This input takes one prompt but got {count}. Connect CLIP Text Encode directly.")
        return cls(conditioning[0][0], [conditioning[0][1]])

    @classmethod
    def stack(cls, prompts: Sequence["Encoded"], copies: int, device: torch.device) -> "Encoded":
        """A batch with `copies` rows of each, of any lengths. Repeating a prompt leaves attention to it unchanged."""
        length = math.lcm(*(one.context.shape[1] for one in prompts))
        rows = [
            one.context.to(device, torch.float32).repeat(copies, length // one.context.shape[1], 1) for one in prompts
        ]
        return cls(torch.cat(rows), [one.extras[0] for one in prompts for _ in range(copies)])

    def vector(self, model: BaseModel, x: Tensor) -> Tensor | None:
        """SDXL's pooled prompts and picture size, as a sampler gives them. None for a model that takes none."""
        if not model.adm_channels:
            return None
        given = {"height": 8 * x.shape[2], "width": 8 * x.shape[3], "device": x.device}
        return torch.cat([model.encode_adm(**given | dict(extras)).to(x.device) for extras in self.extras])


@dataclass(frozen=True, eq=False)
class Phrase:
    """An encoded prompt, and where one word stands in it."""

    conditioning: Conditioning
    positions: tuple[int, ...]

    @classmethod
    def of(cls, clip: Clip, text: str, word: str) -> "Phrase":
        positions = word_positions(clip, text, word)
        return cls(encode(clip, text), positions)

    @classmethod
    def of_token(cls, clip: Clip, vectors: Tensor) -> "Phrase":
        """A learned token alone, as `embedding:name` would encode it."""
        conditioning = clip.encode_from_tokens_scheduled(ending_in(clip, [""], vectors))
        return cls(conditioning, tuple(range(1, 1 + len(vectors))))

    @property
    def encoded(self) -> Encoded:
        return Encoded.of(self.conditioning)

    @property
    def length(self) -> int:
        return self.encoded.context.shape[1]


def flags(positions: Sequence[int], length: int, keys: int) -> Tensor:
    """One for each key. The host repeats a short prompt to batch it with a long one, so every copy is flagged."""
    return torch.isin(torch.arange(keys) % length, torch.tensor(positions))


def encode(clip: Clip, text: str) -> Conditioning:
    return clip.encode_from_tokens_scheduled(clip.tokenize(text))


def word_positions(clip: Clip, prompt: str, word: str) -> tuple[int, ...]:
    """Where `word`, of one token or several, stands in the encoded prompt. The start token counts."""
    vocabulary = encoders(clip)[0].tokenizer.inv_vocab
    wanted = list(_tokens(clip, word).values())
    if not wanted and word.strip():  # the host drops an embedding that it cannot find
        raise InputError(f"{word.strip()} is not in ComfyUI's embeddings folder. Check its name, or learn it again.")
    if not wanted:
        raise InputError("The defect word is empty. Name the defect, such as 'crack'.")
    tokens = _tokens(clip, prompt)
    positions, ids = list(tokens), list(tokens.values())
    found = {
        position
        for start in range(len(ids))
        if ids[start : start + len(wanted)] == wanted
        and (start == 0 or vocabulary.get(ids[start - 1], "</w>").endswith("</w>"))  # "hole" is not in "blowhole"
        for position in positions[start : start + len(wanted)]
    }
    if not found:
        raise InputError(f"The defect word {word!r} is not in the prompt {prompt!r}. Spell it as the prompt does.")
    return tuple(sorted(found))


def word_vectors(clip: Clip, word: str) -> Tensor:
    """The (tokens, width) vectors that the encoders look up for a word or an embedding."""
    positions, chunks, parts = list(word_positions(clip, word, word)), clip.tokenize(word), []
    device = clip.load_model().load_device
    for key, _, network in encoders(clip):
        if len(chunks[key]) > 1:
            raise InputError(f"{word[:40]!r}... is too long to start a token from. Use a word or two.")
        parts.append(network.process_tokens([[token for token, _ in chunks[key][0]]], device)[0][0, positions])
    return torch.cat(parts, dim=1).float().cpu()


def ending_in(clip: Clip, texts: Sequence[str], vectors: Tensor) -> dict[str, list[list[tuple[Any, float]]]]:
    """As `Clip.tokenize` would give them: one chunk for each short text, followed by `vectors`."""
    found: dict[str, list[list[tuple[Any, float]]]] = {}
    for chunks in map(clip.tokenize, texts):
        for (key, tokenizer, _), part in shares(clip, vectors):
            chunk = chunks[key][0]
            end = [token for token, _ in chunk].index(tokenizer.end_token)
            found.setdefault(key, []).append([*chunk[:end], *((row, 1.0) for row in part), *chunk[end : -len(part)]])
    return found


def encode_ending_in(clip: Clip, texts: Sequence[str], vectors: Tensor) -> Encoded:
    """A row for each text, through encoders that are already loaded, so that a gradient can pass."""
    chunks = ending_in(clip, texts, vectors)
    outputs = [
        network.encode([[token for token, _ in row] for row in chunks[key]]) for key, _, network in encoders(clip)
    ]
    pooled = outputs[-1][1].split(1)
    return Encoded(torch.cat([output[0] for output in outputs], dim=2), [{"pooled_output": row} for row in pooled])


def _tokens(clip: Clip, text: str) -> dict[int, Hashable]:
    """Tokens by position, less those that start, end and pad each chunk. An embedding stands as its values."""
    chunks, found = clip.tokenize(text), encoders(clip)
    for encoder in found:
        flat = (token for chunk in chunks[encoder.key] for token, _ in chunk)
        if any(isinstance(token, Tensor) and len(token) != encoder.width for token in flat):
            raise InputError(f"An embedding in {text!r} was made for another model. Learn the token again on this one.")
    (key, tokenizer, _), tokens = found[0], dict[int, Hashable]()
    for number, chunk in enumerate(chunks[key]):
        ids = [tuple(token.tolist()) if isinstance(token, Tensor) else token for token, _ in chunk[1:]]
        tokens.update(enumerate(takewhile(lambda token: token != tokenizer.end_token, ids), number * len(chunk) + 1))
    return tokens
