"""Encodes short captions that end in a token which is being learned, so that a gradient can reach its vectors.

ComfyUI's own encoding copies each text's ids to the device, and every such copy waits for the device's work to end.
Here the captions' words are looked up once, and a step only puts the token's vectors in their places.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import prompt
from .encoders import encoders, shares
from .model import Clip
from .prompt import Encoded


class Captions:
    """Some texts, each followed by the places of a token of `length` vectors. The text encoders must be loaded."""

    def __init__(self, clip: Clip, texts: Sequence[str], length: int) -> None:
        self._clip = clip
        found = encoders(clip)
        blank = torch.zeros(length, sum(encoder.width for encoder in found))
        chunks = prompt.ending_in(clip, texts, blank)
        self._inputs = {encoder.key: _Input(encoder.network, chunks[encoder.key]) for encoder in found}

    def encode(self, numbers: Tensor, vectors: Tensor) -> Encoded:
        """Encode the captions with these numbers, one to a row, each ending in `vectors`."""
        outputs = [self._inputs[encoder.key].encode(numbers, part) for encoder, part in shares(self._clip, vectors)]
        context = torch.cat([context for context, _ in outputs], dim=2)
        _, pooled = outputs[-1]
        return Encoded(context, [{"pooled_output": row} for row in pooled.split(1)])


class _Input:
    """What one text encoder reads of the captions, on its device. `words` has zeros where the token goes."""

    def __init__(self, network: Any, chunks: Sequence[Sequence[tuple[Any, float]]]) -> None:
        self._network = network
        device = getattr(network, "execution_device", None) or network.transformer.get_input_embeddings().weight.device
        rows = [[token for token, _ in chunk] for chunk in chunks]
        self.words = network.process_tokens(rows, device)[0]
        ids = torch.tensor([[-1 if isinstance(token, Tensor) else token for token in row] for row in rows])
        self._ids = ids.to(device)
        # For each caption, a matrix that takes the token's vectors to their places.
        self._places = torch.stack([torch.eye(len(row))[:, row < 0] for row in ids]).to(device)

    def encode(self, numbers: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the context and the pooled output, chosen as the encoder's own forward pass chooses them."""
        network = self._network
        numbers = numbers.to(self.words.device)
        last, hidden, projected, pooled = network.transformer(
            self._ids[numbers],  # from which it finds the end token
            embeds=self.words[numbers] + self._places[numbers] @ vectors.to(self.words.device),
            intermediate_output=network.layer_idx,
            final_layer_norm_intermediate=network.layer_norm_hidden_state,
            dtype=torch.float32,
        )
        return last if network.layer == "last" else hidden, projected if network.return_projected_pooled else pooled
