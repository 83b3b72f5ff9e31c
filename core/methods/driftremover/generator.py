"""All of DriftRemover's stages in order. Each defect type's tokens are learned once."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from ...comfy import autoencoder, capture, prompt
from ...comfy.guides import Guide
from ...comfy.inpainting import MaskedLatents
from ...comfy.memory import batches_pay
from ...comfy.model import is_inpainting
from ...comfy.prompt import Phrase
from ...compositing.cutout import ModelInput, ModelOutput
from ...diffusion.maps import PAPER_FACTORS
from ..interface import Setup
from ..windowed import WindowedGenerator
from . import sampler
from .config import DriftRemoverConfig
from .guidance import AttentionRefinement, PatternOptimization
from .label import attention_labels
from .tokens import TokenPair


class DriftRemoverGenerator(WindowedGenerator):
    prepares_whole_types = True

    def __init__(self, config: DriftRemoverConfig, setup: Setup) -> None:
        super().__init__(setup)
        self._config = config
        self._negative_prompt = prompt.encode(self.clip, "")
        # Only AAR reads the good token.
        self.tokens = {
            defect: TokenPair(setup, defect, config.tokens, with_good=config.aar.acts)
            for defect in setup.inputs.defects
        }
        self.phrase = cache(self._encode_token)
        self.guides = cache(self._make_guides)
        self.preparing_steps = (2 if config.aar.acts else 1) * config.tokens.steps
        self.drawing_steps = config.steps
        self.mixes_regions = batches_pay(self.model.load_device)

    @property
    def batch_size(self) -> int:
        """Samples share no sampling, so only a device on which batches pay gets any."""
        return super().batch_size if self.mixes_regions else 1

    def prepare(self, defect: str, reference: int) -> None:
        self.phrase(defect)
        self.guides(defect)

    def generate(self, defect: str, inputs: Sequence[ModelInput]) -> list[ModelOutput]:
        phrase, guides = self.phrase(defect), self.guides(defect)
        batches = [inputs] if self.mixes_regions else [[one] for one in inputs]
        return [output for batch in batches for output in self.fill(batch, phrase, guides)]

    def fill(self, windows: Sequence[ModelInput], phrase: Phrase, guides: Sequence[Guide]) -> list[ModelOutput]:
        """Fill each window's box under any prompt and guides, and read its label from the phrase's attention."""
        latents, untouched = self._through_vae(windows)
        good = MaskedLatents.encode(
            self.vae,
            torch.stack([window.pixels for window in windows]),
            torch.stack([window.mask for window in windows]),
            blank=is_inpainting(self.model),
            latents=latents,
        )
        results = sampler.fill(
            capture.patch(self.model, phrase, "defect", at=1, factors=PAPER_FACTORS),
            good,
            guides,
            phrase.conditioning,
            self._negative_prompt,
            steps=self._config.steps,
            guidance=self._config.guidance,
            seeds=[window.seed for window in windows],
            progress=self.progress,
        )
        captured = capture.captured(results)
        outputs = []
        for number, window in enumerate(windows):
            labels, _ = attention_labels(captured.of_latent(number), results.shape[2:], window.mask)
            outputs.append(
                ModelOutput(autoencoder.decode(self.vae, results[number, None]), untouched[number], labels[0])
            )
        return outputs

    def _through_vae(self, windows: Sequence[ModelInput]) -> tuple[Tensor, list[Tensor]]:
        """Return the windows' latents, and what each decodes to. Inputs that share a window share both."""
        keys = [window.pixels.numpy().tobytes() for window in windows]
        distinct = dict(zip(keys, windows, strict=True))
        latents = {key: autoencoder.encode(self.vae, window.pixels[None]) for key, window in distinct.items()}
        decoded = {key: autoencoder.decode(self.vae, latent) for key, latent in latents.items()}
        return torch.cat([latents[key] for key in keys]), [decoded[key] for key in keys]

    def _encode_token(self, defect: str) -> Phrase:
        return Phrase.of_token(self.clip, self.tokens[defect].defect.vectors)

    def _make_guides(self, defect: str) -> list[Guide]:
        """AAR and then APO, without any that is turned off."""
        config, tokens = self._config, self.tokens[defect]
        guides: list[Guide] = []
        if config.aar.acts:
            defect_phrase = self.phrase(defect)
            good_phrase = Phrase.of_token(self.clip, tokens.good.vectors)
            guides.append(AttentionRefinement(config.aar, defect_phrase, good_phrase, config.mask_threshold))
        if config.apo.acts:
            # APO compares like with like: the box being filled with the real defects' boxes.
            real = tokens.defect_views.encoded
            guides.append(PatternOptimization.of(config.apo, real.latents, real.cells))
        return guides
