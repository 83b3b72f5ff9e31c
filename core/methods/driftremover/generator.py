"""DriftRemover on model-sized windows, with each defect type's tokens learned once."""

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from ...comfy import capture, prompt, sampling
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Checkpoint, Clip, require_supported
from ...comfy.progress import Progress
from ...comfy.prompt import Phrase
from ...compositing.blend import MethodOutput, Task
from ...data.sets import DefectSet
from ...pipeline.job import Job
from ..reference import Reference
from ..settings import DriftRemoverConfig
from .guidance import AttentionRefinement, Guide, PatternOptimization
from .label import attention_labels
from .token_learning import Lessons


class Learned:
    """One defect type's token, and the guides that come with it. Each is made when it is first asked for."""

    def __init__(self, clip: Clip, lessons: Lessons, settings: DriftRemoverConfig) -> None:
        self._clip, self._lessons, self._settings = clip, lessons, settings

    @cached_property
    def vectors(self) -> Tensor:
        return self._lessons.learn_defect().vectors

    @cached_property
    def defect(self) -> Phrase:
        return Phrase.of_token(self._clip, self.vectors)

    @cached_property
    def refinement(self) -> AttentionRefinement:
        good = Phrase.of_token(self._clip, self._lessons.learn_good().vectors)
        return AttentionRefinement(self._settings.aar, self.defect, good, self._settings.level)

    @cached_property
    def pattern(self) -> PatternOptimization:
        """Like with like: the box being filled is compared with the real defects' boxes."""
        real = self._lessons.views[0]
        return PatternOptimization(self._settings.apo, real.latents, real.cells)


class DriftRemover:
    """Fills boxes with defects like a type's real ones. The long work waits for that type's first `draw`."""

    def __init__(self, checkpoint: Checkpoint, inputs: DefectSet, job: Job, progress: Progress) -> None:
        assert isinstance(job.settings, DriftRemoverConfig)
        self.model, self.clip, self.vae = checkpoint
        require_supported(self.model)
        self._settings, self._progress = job.settings, progress
        self.learned = {
            defect: Learned(self.clip, Lessons(checkpoint, inputs, defect, job, 0, progress), job.settings)
            for defect in inputs.defects
        }
        self._negative = prompt.encode(self.clip, "")
        self.preparing_steps, self.drawing_steps = 2 * job.settings.tokens.steps, job.settings.steps

    def draw(self, defect: str, _reference: Reference, tasks: Sequence[Task]) -> list[MethodOutput]:
        learned = self.learned[defect]
        return [self.fill(task, defect, learned.defect, [learned.refinement, learned.pattern]) for task in tasks]

    def fill(self, task: Task, word: str, phrase: Phrase, guides: Sequence[Guide]) -> MethodOutput:
        """One window, with any prompt and guides."""
        canvas = MaskedLatents.encode(self.vae, task.pixels[None], task.mask[None])
        drawn = sampling.fill(
            capture.patch(self.model, phrase, word, at=1),
            canvas,
            guides,
            phrase.conditioning,
            self._negative,
            steps=self._settings.steps,
            guidance=self._settings.guidance,
            seed=task.seed,
            progress=self._progress,
        )
        labels, _ = attention_labels(capture.captured(drawn), drawn.shape[2:], task.mask)
        return MethodOutput(sampling.decode(self.vae, drawn), sampling.decode(self.vae, canvas.latents), labels[0])
