"""Prompts: encoding them, and finding a word's tokens."""

import math
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from ..errors import InputError
from .model import Clip, Conditioning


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


def _tokens(clip: Clip, text: str) -> dict[int, Hashable]:
    """Tokens by position, less those that start, end and pad each chunk. An embedding stands as its values."""
    tokenizer = clip.tokenizer.clip_l
    flat = [token for chunk in clip.tokenize(text)["l"] for token, _ in chunk]
    ids = [tuple(token.tolist()) if isinstance(token, Tensor) else token for token in flat]
    return {
        place: token for place, token in enumerate(ids) if token not in (tokenizer.start_token, tokenizer.end_token)
    }
