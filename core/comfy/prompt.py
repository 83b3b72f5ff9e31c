"""Encodes prompts, with or without learned tokens, and finds the tokens of a word in them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..errors import InputError
from .encoders import encoders, shares
from .model import Clip, Conditioning


@dataclass(frozen=True, eq=False)
class Encoded:
    """A batch of prompts in the form that a UNet takes.

    `context` is the (rows, tokens, width) tensor that cross-attention reads. `extras` holds the rest of each row's
    conditioning, such as its pooled output.
    """

    context: Tensor
    extras: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, conditioning: Conditioning) -> "Encoded":
        """Convert a ComfyUI CONDITIONING, which must hold exactly one prompt."""
        count = len(conditioning)
        if count != 1:
            raise InputError(f"This input takes one prompt but got {count}. Connect CLIP Text Encode directly.")
        return cls(context=conditioning[0][0], extras=[conditioning[0][1]])

    @classmethod
    def stack(cls, prompts: Sequence["Encoded"], copies: int, device: torch.device) -> "Encoded":
        """Return one batch with `copies` rows of each prompt.

        Prompts of different lengths are repeated to a common length, which leaves attention to them unchanged.
        """
        length = math.lcm(*(prompt.context.shape[1] for prompt in prompts))
        contexts = []
        extras = []
        for prompt in prompts:
            repeats = length // prompt.context.shape[1]
            contexts.append(prompt.context.to(device, torch.float32).repeat(copies, repeats, 1))
            extras += [prompt.extras[0]] * copies
        return cls(torch.cat(contexts), extras)

    def vector(self, model: BaseModel, x: Tensor) -> Tensor | None:
        """Return SDXL's vector of pooled prompt and image size as a sampler makes it, or None if the model has none."""
        if not model.adm_channels:
            return None
        defaults = {"height": 8 * x.shape[2], "width": 8 * x.shape[3], "device": x.device}
        rows = [model.encode_adm(**(defaults | dict(extras))) for extras in self.extras]
        return torch.cat([row.to(x.device) for row in rows])


@dataclass(frozen=True, eq=False)
class Phrase:
    """An encoded prompt, with the positions of one word's tokens in it."""

    conditioning: Conditioning
    positions: tuple[int, ...]

    @classmethod
    def of(cls, clip: Clip, text: str, word: str) -> "Phrase":
        """Encode `text`, and find `word` in it."""
        positions = word_positions(clip, text, word)
        return cls(encode(clip, text), positions)

    @classmethod
    def of_token(cls, clip: Clip, vectors: Tensor) -> "Phrase":
        """Encode a prompt that holds only a learned token, as the text `embedding:name` would be encoded."""
        conditioning = clip.encode_from_tokens_scheduled(ending_in(clip, [""], vectors))
        return cls(conditioning, tuple(range(1, 1 + len(vectors))))

    @property
    def encoded(self) -> Encoded:
        """The prompt in the form that a UNet takes."""
        return Encoded.of(self.conditioning)

    @property
    def length(self) -> int:
        """The number of tokens in the encoded prompt, padding included."""
        return self.encoded.context.shape[1]


def flags(positions: Sequence[int], length: int, keys: int) -> Tensor:
    """Return a boolean for each of the attention keys, true at `positions` in a prompt of `length` tokens.

    ComfyUI repeats a short prompt to batch it with a long one, so the positions are flagged in every copy.
    """
    return torch.isin(torch.arange(keys) % length, torch.tensor(positions))


def encode(clip: Clip, text: str) -> Conditioning:
    """Encode a prompt as the CLIP Text Encode node does."""
    return clip.encode_from_tokens_scheduled(clip.tokenize(text))


def word_positions(clip: Clip, prompt: str, word: str) -> tuple[int, ...]:
    """Return the positions of all of `word`'s tokens in the encoded prompt, where the start token is position 0."""
    vocabulary = encoders(clip)[0].tokenizer.inv_vocab
    wanted = list(_tokens(clip, word).values())
    if not wanted and word.strip():  # ComfyUI drops an embedding that it cannot find
        raise InputError(f"{word.strip()} is not in ComfyUI's embeddings folder. Check its name, or learn it again.")
    if not wanted:
        raise InputError("The defect word is empty. Name the defect, such as 'crack'.")
    tokens = _tokens(clip, prompt)
    positions = list(tokens)
    ids = list(tokens.values())
    found: set[int] = set()
    for start in range(len(ids)):
        stop = start + len(wanted)
        # A match has to begin a word, so that "hole" is not found in "blowhole".
        begins_word = start == 0 or vocabulary.get(ids[start - 1], "</w>").endswith("</w>")
        if begins_word and ids[start:stop] == wanted:
            found.update(positions[start:stop])
    if not found:
        raise InputError(f"The defect word {word!r} is not in the prompt {prompt!r}. Spell it as the prompt does.")
    return tuple(sorted(found))


def word_vectors(clip: Clip, word: str) -> Tensor:
    """Return the (tokens, width) input vectors that the text encoders look up for a word or an embedding."""
    positions = list(word_positions(clip, word, word))
    chunks = clip.tokenize(word)
    device = clip.load_model().load_device
    parts = []
    for key, _, network in encoders(clip):
        if len(chunks[key]) > 1:
            raise InputError(f"{word[:40]!r}... is too long to start a token from. Use a word or two.")
        vectors = network.process_tokens([_without_weights(chunks[key][0])], device)[0]
        parts.append(vectors[0, positions])
    return torch.cat(parts, dim=1).float().cpu()


def ending_in(clip: Clip, texts: Sequence[str], vectors: Tensor) -> dict[str, list[list[tuple[Any, float]]]]:
    """Tokenize short texts with a learned token's `vectors` appended to each.

    The result has the form that `Clip.tokenize` returns, with one chunk of (token, weight) pairs for each text.
    """
    found: dict[str, list[list[tuple[Any, float]]]] = {}
    for chunks in map(clip.tokenize, texts):
        for (key, tokenizer, _), part in shares(clip, vectors):
            chunk = chunks[key][0]
            end = _without_weights(chunk).index(tokenizer.end_token)
            learned = [(vector, 1.0) for vector in part]
            ending = chunk[end : -len(learned)]  # the end token, and less padding so that the length stays the same
            found.setdefault(key, []).append([*chunk[:end], *learned, *ending])
    return found


def _without_weights(chunk: Sequence[tuple[Any, float]]) -> list[Any]:
    return [token for token, _ in chunk]


def _tokens(clip: Clip, text: str) -> dict[int, Hashable]:
    """Return a text's tokens by position, without those that start, end and pad each chunk.

    An embedding's vector has no id, so the tuple of its values stands in for one.
    """
    chunks = clip.tokenize(text)
    found = encoders(clip)
    for encoder in found:
        all_tokens = (token for chunk in chunks[encoder.key] for token, _ in chunk)
        if any(isinstance(token, Tensor) and len(token) != encoder.width for token in all_tokens):
            raise InputError(f"An embedding in {text!r} was made for another model. Learn the token again on this one.")
    key, tokenizer, _ = found[0]
    tokens: dict[int, Hashable] = {}
    for number, chunk in enumerate(chunks[key]):
        for position, (token, _) in enumerate(chunk[1:], start=number * len(chunk) + 1):
            token_id = tuple(token.tolist()) if isinstance(token, Tensor) else token
            if token_id == tokenizer.end_token:
                break
            tokens[position] = token_id
    return tokens
