"""Wraps the sandbox model's text encoder so that it can be trained."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from ...core.comfy import prompt, sandbox
from ...core.comfy.clip_gradient import guard_residuals
from .appearance import FEATURES
from .examples import VOCABULARY, Caption

_TABLE = "text_model.embeddings.token_embedding.weight"
_RESIDUAL_STREAM = ("embeddings.", "out_proj.", "fc2.")
_SCALE = 0.04  # exported embeddings are about as small as CLIP's, so that one learning rate suits tokens for both
_TOKEN_NOISE = 0.3  # a learned token wanders in directions that the loss ignores


class CaptionEncoder(nn.Module):
    """The text encoder, in which only the vocabulary's embeddings are trained.

    All other embeddings stay zero, so every unknown word reads alike.
    """

    def __init__(self) -> None:
        super().__init__()
        self.clip = sandbox.blank_clip()
        self.transformer = self.clip.cond_stage_model.clip_l.transformer.cpu().requires_grad_()
        self.transformer.get_input_embeddings().requires_grad_(False).weight.zero_()
        self.transformer.text_projection.requires_grad_(False)
        guard_residuals(self.transformer)
        for module in self.transformer.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps /= _SCALE**2
        self.known = sorted({token for chunk in self.clip.tokenize(VOCABULARY)["l"] for token, _ in chunk})
        self.words = nn.Embedding(1 + len(self.known), sandbox.TEXT_WIDTH, padding_idx=0)
        # Projects appearance features to an embedding. Its name is a key in the saved state that a run resumes from.
        self.looks = nn.Linear(FEATURES, sandbox.TEXT_WIDTH, bias=False)
        self._read = cache(self._tokenize)

    def forward(self, captions: Sequence[Caption]) -> tuple[Tensor, Tensor, Tensor]:
        """Return contexts (B, 77, width), flags (B, 2, 77) on each caption's object and defect tokens, and a loss.

        The loss makes a token's first channels reproduce its appearance features. Without it, the encoder passes on
        little of them.
        """
        tokenized = [self._read(caption) for caption in captions]
        rows = torch.stack([row for row, _ in tokenized])
        flags = torch.stack([flag for _, flag in tokenized])
        embeds = self.words(rows.to(self.words.weight.device))

        # The appearance goes on the defect's tokens or, in a caption that names no defect, on the object's.
        appearances = torch.tensor([caption.appearance or (0.0,) * FEATURES for caption in captions])
        names_defect = torch.tensor([bool(caption.defect) for caption in captions])
        subject = torch.where(names_defect[:, None], flags[:, 1], flags[:, 0])
        described = (subject * appearances.any(1, keepdim=True))[..., None].to(embeds)
        noise = torch.randn(embeds.shape) * torch.rand(len(captions), 1, 1) * _TOKEN_NOISE
        offsets = self.looks(appearances.to(embeds))[:, None] + noise.to(embeds)

        context = self.transformer(None, embeds=embeds + offsets * described, num_tokens=[1] * len(captions))[0]
        errors = (context[..., :FEATURES] - appearances[:, None].to(context)).square() * described
        loss = errors.mean(2).sum() / described.sum().clamp(min=1)
        return context, flags.to(context.device), loss

    def comfy_weights(self) -> dict[str, Tensor]:
        """Return the weights as ComfyUI loads them: with a full token table, and the residual stream scaled down."""
        weights = self.transformer.state_dict()
        weights[_TABLE] = torch.zeros_like(weights[_TABLE])
        weights[_TABLE][self.known] = self.words.weight.detach()[1:]
        shrunk = [name for name in weights if any(part in name for part in _RESIDUAL_STREAM)]
        return weights | {name: _SCALE * weights[name] for name in shrunk}

    def _tokenize(self, caption: Caption) -> tuple[Tensor, Tensor]:
        """Return each token's row in `words`, which is 0 if it is unknown, and flags on the object and the defect."""
        tokens = [token for token, _ in self.clip.tokenize(caption.text)["l"][0]]
        flags = torch.zeros(2, len(tokens))
        for row, word in enumerate((caption.object, caption.defect)):
            if word:
                flags[row, list(prompt.word_positions(self.clip, caption.text, word))] = 1
        rows = [self.known.index(token) + 1 if token in self.known else 0 for token in tokens]
        return torch.tensor(rows), flags
