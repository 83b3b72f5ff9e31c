"""Prompts: encoding them, and finding a word's tokens."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from .model import Clip, Conditioning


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
        conditioning = clip.encode_from_tokens_scheduled({"l": [ending_in(clip, "", vectors)]})
        return cls(conditioning, tuple(range(1, 1 + len(vectors))))

    @property
    def context(self) -> Tensor:
        return context_of(self.conditioning)


def flags(positions: Sequence[int], length: int, keys: int) -> Tensor:
    """One for each key. The host repeats a short prompt to batch it with a long one, so every copy is flagged."""
    return torch.isin(torch.arange(keys) % length, torch.tensor(positions))


def encode(clip: Clip, text: str) -> Conditioning:
    return clip.encode_from_tokens_scheduled(clip.tokenize(text))


def context_of(conditioning: Conditioning) -> Tensor:
    """The (1, tokens, width) tensor that cross-attention reads."""
    if len(conditioning) != 1:
        raise InputError(f"This input takes one prompt but got {len(conditioning)}. Connect CLIP Text Encode directly.")
    return conditioning[0][0]


def stack(contexts: Sequence[Tensor]) -> Tensor:
    """One batch from prompts of any lengths. Repeating a whole prompt leaves attention to it unchanged."""
    length = math.lcm(*(context.shape[1] for context in contexts))
    return torch.cat([context.repeat(1, length // context.shape[1], 1) for context in contexts])


def word_positions(clip: Clip, prompt: str, word: str) -> tuple[int, ...]:
    """Where `word`, of one token or several, stands in the encoded prompt. The start token counts."""
    vocabulary = clip.tokenizer.clip_l.inv_vocab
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
    """The (tokens, width) vectors that the encoder looks up for a word or an embedding."""
    positions = word_positions(clip, word, word)
    chunk, *more = clip.tokenize(word)["l"]
    if more:
        raise InputError(f"{word[:40]!r}... is too long to start a token from. Use a word or two.")
    device = clip.load_model().load_device
    vectors = clip.cond_stage_model.clip_l.process_tokens([[token for token, _ in chunk]], device)[0]
    return vectors[0, list(positions)].float().cpu()


def ending_in(clip: Clip, text: str, vectors: Tensor) -> list[tuple[Any, float]]:
    """The host's weighted tokens for a short text followed by `vectors`."""
    chunk = clip.tokenize(text)["l"][0]
    end = [token for token, _ in chunk].index(clip.tokenizer.clip_l.end_token)
    return [*chunk[:end], *((vector, 1.0) for vector in vectors), *chunk[end : -len(vectors)]]


def _tokens(clip: Clip, text: str) -> dict[int, Hashable]:
    """Tokens by position, less those that start, end and pad each chunk. An embedding stands as its values."""
    tokenizer = clip.tokenizer.clip_l
    flat = [token for chunk in clip.tokenize(text)["l"] for token, _ in chunk]
    width = clip.cond_stage_model.clip_l.transformer.get_input_embeddings().embedding_dim
    if any(isinstance(token, Tensor) and len(token) != width for token in flat):
        raise InputError(f"An embedding in {text!r} was made for another model. Learn the token again on this one.")
    ids = [tuple(token.tolist()) if isinstance(token, Tensor) else token for token in flat]
    return {
        place: token for place, token in enumerate(ids) if token not in (tokenizer.start_token, tokenizer.end_token)
    }
