"""All of DriftRemover's stages in order. Each defect type's tokens are learned once."""

from collections.abc import Sequence
from functools import cache

from ...comfy import autoencoder, capture, prompt
from ...comfy.guides import Guide
from ...comfy.inpainting import MaskedLatents
from ...comfy.prompt import Phrase
from ...compositing.cutout import ModelInput, ModelOutput
from ..interface import Setup
from ..windowed import WindowedGenerator
from . import sampler
from .config import DriftRemoverConfig
from .guidance import AttentionRefinement, PatternOptimization
from .label import attention_labels
from .tokens import TokenPair


class DriftRemoverGenerator(WindowedGenerator):
    def __init__(self, config: DriftRemoverConfig, setup: Setup) -> None:
        super().__init__(setup)
        self._config = config
        self._negative_prompt = prompt.encode(self.clip, "")
        self.tokens = {defect: TokenPair(setup, defect, config.tokens) for defect in setup.inputs.defects}
        self.guides = cache(self._make_guides)
        self.preparing_steps = 2 * config.tokens.steps
        self.drawing_steps = config.steps

    def prepare(self, defect: str, reference: int) -> None:
        self.guides(defect)

    def generate(self, defect: str, inputs: Sequence[ModelInput]) -> list[ModelOutput]:
        aar, apo = self.guides(defect)
        return [self.fill(one, aar.defect, [aar, apo]) for one in inputs]

    def fill(self, window: ModelInput, phrase: Phrase, guides: Sequence[Guide]) -> ModelOutput:
        """Fill one window's box under any prompt and guides, and read its label from the phrase's attention."""
        good = MaskedLatents.encode(self.vae, window.pixels[None], window.mask[None])
        result = sampler.fill(
            capture.patch(self.model, phrase, "defect", at=1),
            good,
            guides,
            phrase.conditioning,
            self._negative_prompt,
            steps=self._config.steps,
            guidance=self._config.guidance,
            seed=window.seed,
            progress=self.progress,
        )
        labels, _ = attention_labels(capture.captured(result), result.shape[2:], window.mask)
        generated, untouched = (autoencoder.decode(self.vae, latent) for latent in (result, good.latents))
        return ModelOutput(generated, untouched, labels[0])

    def _make_guides(self, defect: str) -> tuple[AttentionRefinement, PatternOptimization]:
        tokens = self.tokens[defect]
        defect_phrase = Phrase.of_token(self.clip, tokens.defect.vectors)
        good_phrase = Phrase.of_token(self.clip, tokens.good.vectors)
        aar = AttentionRefinement(self._config.aar, defect_phrase, good_phrase, self._config.mask_threshold)
        # APO compares like with like: the box being filled with the real defects' boxes.
        apo = PatternOptimization(self._config.apo, tokens.defect_views.latents, tokens.defect_views.cells)
        return aar, apo
