"""The sandbox model's text encoder in trainable form."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from ..host import prompt, sandbox
from .examples import VOCABULARY, Caption

_TABLE = "text_model.embeddings.token_embedding.weight"


class CaptionEncoder(nn.Module):
    """Trains only the vocabulary's embeddings. All others stay zero, so every unknown word reads alike."""

    def __init__(self) -> None:
        super().__init__()
        self.clip = sandbox.blank_clip()
        self.transformer = self.clip.cond_stage_model.clip_l.transformer.cpu().requires_grad_()
        self.transformer.get_input_embeddings().requires_grad_(False).weight.zero_()
        self.transformer.text_projection.requires_grad_(False)
        for layer in self.transformer.text_model.encoder.layers:
            for norm in (layer.layer_norm1, layer.layer_norm2):  # the host adds to their input in place
                norm.register_forward_pre_hook(lambda _, inputs: inputs[0].clone())
        self.known = sorted({token for chunk in self.clip.tokenize(VOCABULARY)["l"] for token, _ in chunk})
        self.words = nn.Embedding(1 + len(self.known), sandbox.TEXT_WIDTH, padding_idx=0)
        self._read = cache(self._tokenize)

    def forward(self, captions: Sequence[Caption]) -> tuple[Tensor, Tensor]:
        """Contexts (B, 77, width), and flags (B, 2, 77) on each caption's object and defect tokens."""
        rows, flags = (torch.stack(column) for column in zip(*map(self._read, captions), strict=True))
        embeds = self.words(rows.to(self.words.weight.device))
        context = self.transformer(None, embeds=embeds, num_tokens=[1] * len(captions))[0]
        return context, flags.to(context.device)

    def host_weights(self) -> dict[str, Tensor]:
        weights = self.transformer.state_dict()
        weights[_TABLE] = torch.zeros_like(weights[_TABLE])
        weights[_TABLE][self.known] = self.words.weight.detach()[1:]
        return weights

    def _tokenize(self, caption: Caption) -> tuple[Tensor, Tensor]:
        tokens = [token for token, _ in self.clip.tokenize(caption.text)["l"][0]]
        flags = torch.zeros(2, len(tokens))
        for row, word in enumerate((caption.object, caption.defect)):
            if word:
                flags[row, list(prompt.word_positions(self.clip, caption.text, word))] = 1
        return torch.tensor([self.known.index(token) + 1 if token in self.known else 0 for token in tokens]), flags
