"""O2MAG on model-sized windows, with the reference prepared once."""

from functools import cached_property

import torch
from torch import Tensor

from ..host import ago, dae, inversion, prompt, sampling, triag
from ..host.model import Checkpoint, Conditioning, require_text_to_image
from ..host.progress import Progress
from ..methods.ddim import Trajectory
from ..methods.settings import Settings
from .job import Job
from .paste import Drawing
from .reference import Reference

_KEPT_WINDOWS = 16


class O2mag:
    """Draws the defect of one reference window into others. The long work waits for the first `draw`."""

    boxed = False

    def __init__(
        self, checkpoint: Checkpoint, reference: Reference, job: Job, settings: Settings, progress: Progress
    ) -> None:
        self.model, self.clip, self.vae = checkpoint
        require_text_to_image(self.model)
        self._reference, self._seed, self._settings, self._progress = reference, job.seed, settings, progress
        self.preparing_steps, self.drawing_steps = settings.ago_steps + settings.steps, 2 * settings.steps
        self._positions = prompt.word_positions(self.clip, job.prompt, job.defect)
        self._empty, self._negative, self._plain, self._object = (
            prompt.encode(self.clip, text) for text in ("", settings.negative, job.prompt, job.reference_prompt)
        )
        self._memo: triag.Memo = {}
        self._inverted: dict[bytes, Trajectory] = {}

    def draw(self, pixels: Tensor, mask: Tensor, _seed: int) -> Drawing:
        """The window with a defect in `mask`. Nothing in it is random."""
        settings = self._settings
        positive, reference = self._prepared
        latent = self.vae.encode(pixels[None])
        normal = triag.Branch(self._trajectory(latent), prompt.context_of(self._plain), mask)
        model = triag.patch(self.model, reference, normal, settings, self._memo)
        model = dae.patch(model, mask, self._positions, settings)
        drawn = sampling.redraw(
            model,
            normal.trajectory,
            mask,
            positive,
            self._negative,
            guidance=settings.guidance,
            progress=self._progress,
        )
        generated, untouched = self.vae.decode(torch.cat([drawn, latent.to(drawn)])).float().cpu()
        return Drawing(generated, untouched)

    @cached_property
    def _prepared(self) -> tuple[Conditioning, triag.Branch]:
        latent = self.vae.encode(self._reference.pixels[None])
        positive = ago.optimise_prompt(
            self.model,
            latent,
            self._plain,
            self._negative,
            settings=self._settings,
            seed=self._seed,
            progress=self._progress,
        )
        return positive, triag.Branch(self._trajectory(latent), prompt.context_of(self._object), self._reference.mask)

    def _trajectory(self, latent: Tensor) -> Trajectory:
        """Windows snap to a grid, so the same one comes up again."""
        key = latent.float().cpu().numpy().tobytes()
        if key not in self._inverted:
            if len(self._inverted) == _KEPT_WINDOWS:
                del self._inverted[next(iter(self._inverted))]
            self._inverted[key] = inversion.invert(
                self.model, latent, self._empty, self._settings.steps, self._progress
            )
        return self._inverted[key]
