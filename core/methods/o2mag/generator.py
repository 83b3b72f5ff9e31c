"""O2MAG on model-sized windows. What is prepared for a reference, or for a good window, is used again."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...comfy import prompt, sampling
from ...comfy.model import Checkpoint, Conditioning, require_text_to_image
from ...comfy.progress import Progress
from ...comfy.prompt import Encoded, Phrase
from ...compositing.blend import MethodOutput, Task
from ...pipeline.job import Job
from ..reference import Reference
from ..settings import O2MAGConfig
from . import ago, dae, inversion, triag
from .equations.ddim import Trajectory

_KEPT_WINDOWS, _KEPT_REFERENCES = 32, 2


class _Prepared(NamedTuple):
    positive: Conditioning
    branch: triag.Branch
    memo: triag.Memo


class O2mag:
    """The long work on a reference waits for its first `draw`."""

    def __init__(self, checkpoint: Checkpoint, defects: Sequence[str], job: Job, progress: Progress) -> None:
        assert isinstance(job.settings, O2MAGConfig)
        self.model, self.clip, self.vae = checkpoint
        require_text_to_image(self.model)
        self._settings, self._progress = job.settings, progress
        self._sigmas = inversion.schedule(self.model, job.settings.steps, job.settings.seeded_start)
        steps = len(self._sigmas) - 1
        inverting = steps * job.settings.inverted
        self.preparing_steps, self.drawing_steps = job.settings.ago_steps + inverting, inverting + steps
        self._plain = {defect: Phrase.of(self.clip, job.prompt(defect), defect) for defect in defects}
        self._empty, self._negative, self._object = (
            prompt.encode(self.clip, text) for text in ("", job.settings.negative, job.prompt())
        )
        self._prepared: dict[tuple[str, Reference], _Prepared] = {}
        self._inverted: dict[bytes, Trajectory] = {}

    def draw(self, defect: str, reference: Reference, tasks: Sequence[Task]) -> list[MethodOutput]:
        """Each task's window, with a defect in its mask."""
        settings, plain = self._settings, self._plain[defect]
        positive, branch, memo = self._prepare(defect, reference)
        encoded: dict[bytes, Tensor] = {}

        def encode(pixels: Tensor) -> Tensor:
            """Tasks that share a window share its latent, and so its decoding too."""
            if (key := pixels.numpy().tobytes()) not in encoded:
                encoded[key] = self.vae.encode(pixels[None])
            return encoded[key]

        latents = [encode(task.pixels if task.seeded is None else task.seeded) for task in tasks]
        if settings.inverted:
            good = [encode(task.pixels) for task in tasks]
            paths = self._inversions(good)
            starts = [inversion.shifted(self.model, *three) for three in zip(paths, good, latents, strict=True)]
            starts = [
                inversion.renoised(path, task.mask, task.seed) if task.repeat else path
                for path, task in zip(starts, tasks, strict=True)
            ]
        else:
            noised = partial(inversion.noised, self.model, self._sigmas)
            paths = starts = [noised(latent, task.seed) for latent, task in zip(latents, tasks, strict=True)]
        masks = [task.mask for task in tasks]
        normals = [triag.Branch(path, plain.encoded, mask) for path, mask in zip(paths, masks, strict=True)]
        model = dae.patch(triag.patch(self.model, branch, normals, settings, memo), masks, plain.positions, settings)
        drawn = sampling.redraw(
            model, starts, masks, positive, self._negative, guidance=settings.guidance, progress=self._progress
        )
        decode = cache(partial(sampling.decode, self.vae))
        return [MethodOutput(decode(one), decode(latent)) for one, latent in zip(drawn.split(1), latents, strict=True)]

    def _prepare(self, defect: str, reference: Reference) -> _Prepared:
        if (defect, reference) not in self._prepared:
            _make_room(self._prepared, _KEPT_REFERENCES - 1)
            latent, settings = self.vae.encode(reference.pixels[None]), self._settings
            prompts = self._plain[defect].conditioning, self._negative
            positive = ago.optimise_prompt(
                self.model, latent, *prompts, settings=settings, seed=0, progress=self._progress
            )
            if settings.inverted:
                (path,) = inversion.invert(self.model, latent, self._empty, self._sigmas, self._progress)
            else:
                path = inversion.noised(self.model, self._sigmas, latent, 0)
            branch = triag.Branch(path, Encoded.of(self._object), reference.mask)
            self._prepared[defect, reference] = _Prepared(positive, branch, {})
        return self._prepared[defect, reference]

    def _inversions(self, latents: Sequence[Tensor]) -> list[Trajectory]:
        """Windows snap to a grid, so the same one comes up again."""
        keys = [latent.float().cpu().numpy().tobytes() for latent in latents]
        if new := {key: latent for key, latent in zip(keys, latents, strict=True) if key not in self._inverted}:
            paths = inversion.invert(self.model, torch.cat([*new.values()]), self._empty, self._sigmas, self._progress)
            self._inverted.update(zip(new, paths, strict=True))
        found = [self._inverted[key] for key in keys]
        _make_room(self._inverted, _KEPT_WINDOWS)
        return found


def _make_room(kept: dict[Any, Any], most: int) -> None:
    for oldest in list(kept)[: max(len(kept) - most, 0)]:
        del kept[oldest]
