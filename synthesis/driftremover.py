"""DriftRemover on model-sized windows, with its tokens learned once."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ..host import capture, prompt, sampling, tokens
from ..host.canvas import Canvas
from ..host.guidance import AttentionRefinement, Guide, PatternOptimization
from ..host.model import Checkpoint, require_sd15
from ..host.progress import Progress
from ..host.prompt import Phrase
from ..methods.settings import DriftSettings
from . import views
from .job import Job
from .label import attention_labels
from .paste import Drawing
from .reference import Reference


class DriftRemover:
    """Fills a box with a defect like the reference's. The long work waits for the first `draw`."""

    boxed = True

    def __init__(
        self,
        checkpoint: Checkpoint,
        reference: Reference,
        good: Iterable[Tensor],
        job: Job,
        settings: DriftSettings,
        progress: Progress,
    ) -> None:
        self.model, self.clip, self.vae = checkpoint
        require_sd15(self.model)
        for word in (job.defect, job.thing):
            prompt.word_vectors(self.clip, word)
        self._reference, self._good, self._job = reference, good, job
        self._settings, self._progress = settings, progress
        self._negative = prompt.encode(self.clip, "")
        self.preparing_steps, self.drawing_steps = 2 * settings.tokens.steps, settings.steps

    def draw(self, pixels: Tensor, mask: Tensor, seed: int) -> Drawing:
        return self.fill(pixels, mask, seed, self.defect, [self.refinement, self.pattern])

    def fill(self, pixels: Tensor, coarse: Tensor, seed: int, defect: Phrase, guides: Sequence[Guide]) -> Drawing:
        """`draw`, with any prompt and guides."""
        canvas = Canvas.encode(self.vae, pixels[None], coarse[None])
        drawn = sampling.fill(
            capture.patch(self.model, defect, self._job.defect, at=1),
            canvas,
            guides,
            defect.conditioning,
            self._negative,
            steps=self._settings.steps,
            guidance=self._settings.guidance,
            seed=seed,
            progress=self._progress,
        )
        labels, _ = attention_labels(capture.captured(drawn), drawn.shape[2:], coarse)
        generated, untouched = self.vae.decode(torch.cat([drawn, canvas.latents.to(drawn)])).float().cpu()
        return Drawing(generated, untouched, labels[0])

    @cached_property
    def vectors(self) -> Tensor:
        """The defect's token."""
        return self._learn(self._views[0], self._job.defect)

    @cached_property
    def defect(self) -> Phrase:
        return Phrase.of_token(self.clip, self.vectors)

    @cached_property
    def refinement(self) -> AttentionRefinement:
        good = Phrase.of_token(self.clip, self._learn(self._views[1], self._job.thing))
        return AttentionRefinement(self._settings.aar, self.defect, good, self._settings.level)

    @cached_property
    def pattern(self) -> PatternOptimization:
        """Like with like: the box being filled is compared with the real defect's box."""
        return PatternOptimization(self._settings.apo, self._views[0].latents, self._views[0].cells)

    @cached_property
    def _views(self) -> tuple[Canvas, Canvas]:
        """Both at once, so that a fault in the good photos shows before any learning."""
        count, seed = views.view_count(self._settings.tokens), self._job.seed
        good = views.good_views(self.vae, self._reference, self._good, count, seed)
        return views.defect_views(self.vae, [self._reference], count, seed), good

    def _learn(self, canvas: Canvas, word: str) -> Tensor:
        settings, seed = self._settings.tokens, self._job.seed
        return tokens.learn(self.model, self.clip, canvas, word, settings=settings, seed=seed, progress=self._progress)[
            0
        ]
