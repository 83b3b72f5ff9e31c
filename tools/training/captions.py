"""The sandbox model's text encoder in trainable form."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from ...core.comfy import prompt, sandbox
from ...core.methods.driftremover import textual_inversion as tokens
from .examples import VOCABULARY, Caption
from .looks import FEATURES

_TABLE = "text_model.embeddings.token_embedding.weight"
_RESIDUAL_STREAM = ("embeddings.", "out_proj.", "fc2.")
_SCALE = 0.04  # exported embeddings are about as small as CLIP's, so that one learning rate suits tokens for both
_TOKEN_NOISE = 0.3  # a learned token wanders in directions that the loss ignores


class CaptionEncoder(nn.Module):
    """Trains only the vocabulary's embeddings. All others stay zero, so every unknown word reads alike."""

    def __init__(self) -> None:
        super().__init__()
        self.clip = sandbox.blank_clip()
        self.transformer = self.clip.cond_stage_model.clip_l.transformer.cpu().requires_grad_()
        self.transformer.get_input_embeddings().requires_grad_(False).weight.zero_()
        self.transformer.text_projection.requires_grad_(False)
        tokens.guard_residuals(self.transformer)
        for module in self.transformer.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps /= _SCALE**2
        self.known = sorted({token for chunk in self.clip.tokenize(VOCABULARY)["l"] for token, _ in chunk})
        self.words = nn.Embedding(1 + len(self.known), sandbox.TEXT_WIDTH, padding_idx=0)
        self.looks = nn.Linear(FEATURES, sandbox.TEXT_WIDTH, bias=False)
        self._read = cache(self._tokenize)

    def forward(self, captions: Sequence[Caption]) -> tuple[Tensor, Tensor, Tensor]:
        """Contexts (B, 77, width), flags (B, 2, 77) on each caption's object and defect tokens, and a loss.

        The loss makes a token's first channels spell out its look. Left alone, the encoder passes on little of it.
        """
        rows, flags = (torch.stack(column) for column in zip(*map(self._read, captions), strict=True))
        embeds = self.words(rows.to(self.words.weight.device))
        looks = torch.tensor([caption.look or (0.0,) * FEATURES for caption in captions])
        named = torch.stack([flag[int(bool(caption.defect))] for flag, caption in zip(flags, captions, strict=True)])
        noise = torch.randn(embeds.shape) * torch.rand(len(captions), 1, 1) * _TOKEN_NOISE
        offsets = self.looks(looks.to(embeds))[:, None] + noise.to(embeds)
        described = (named * looks.any(1, keepdim=True))[..., None].to(embeds)
        context = self.transformer(None, embeds=embeds + offsets * described, num_tokens=[1] * len(captions))[0]
        errors = (context[..., :FEATURES] - looks[:, None].to(context)).square() * described
        return context, flags.to(context.device), errors.mean(2).sum() / described.sum().clamp(min=1)

    def host_weights(self) -> dict[str, Tensor]:
        weights = self.transformer.state_dict()
        weights[_TABLE] = torch.zeros_like(weights[_TABLE])
        weights[_TABLE][self.known] = self.words.weight.detach()[1:]
        shrunk = [name for name in weights if any(part in name for part in _RESIDUAL_STREAM)]
        return weights | {name: _SCALE * weights[name] for name in shrunk}

    def _tokenize(self, caption: Caption) -> tuple[Tensor, Tensor]:
        tokens = [token for token, _ in self.clip.tokenize(caption.text)["l"][0]]
        flags = torch.zeros(2, len(tokens))
        for row, word in enumerate((caption.object, caption.defect)):
            if word:
                flags[row, list(prompt.word_positions(self.clip, caption.text, word))] = 1
        return torch.tensor([self.known.index(token) + 1 if token in self.known else 0 for token in tokens]), flags
