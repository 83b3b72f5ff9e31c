"""Learning a defect type's two tokens, from windows that are flipped and turned, each with a box."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import torch
from numpy.random import Generator
from skimage.transform import rotate
from torch import Tensor

from ...comfy import prompt
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Checkpoint, Vae
from ...comfy.progress import Progress
from ...data.masks import bounding_box
from ...data.sets import DefectSet
from ...pipeline.job import Job
from ...placement.planner import Key, NoRoomError, Planner
from ...placement.search import MAX_TURN
from ..reference import Reference
from ..settings import DriftRemoverConfig
from . import textual_inversion as tokens

GOOD_PHOTOS = 8
_VIEWS = 64
_BOXES = 4  # on each good photo


class Lessons:
    """The words are checked at once, and all pictures before any learning."""

    def __init__(
        self, checkpoint: Checkpoint, inputs: DefectSet, defect: str, job: Job, seed: int, progress: Progress
    ) -> None:
        assert isinstance(job.settings, DriftRemoverConfig)
        for word in (defect, job.thing):
            prompt.word_vectors(checkpoint.clip, word)
        self._checkpoint, self._inputs, self._defect, self._job = checkpoint, inputs, defect, job
        self._settings, self._seed, self._progress = job.settings.tokens, seed, progress

    def learn_defect(self) -> tokens.Token:
        return self._learn(self.views[0], self._defect)

    def learn_good(self) -> tokens.Token:
        return self._learn(self.views[1], self._job.thing)

    @cached_property
    def views(self) -> Sequence[MaskedLatents]:
        """The defect's and, if there are good photos, theirs. A short run gets no more than it can use."""
        model, _, vae = self._checkpoint
        count = min(max(self._settings.steps, 1) * self._settings.batch, _VIEWS)
        found = self._inputs.defects[self._defect][:_VIEWS]
        references = [Reference(model, vae, *real.read(), focus=self._job.focus) for real in found]
        good = [_views(vae, self._good_windows(references), count, self._seed)] if self._inputs.good else []
        return [defect_views(vae, references, count, self._seed), *good]

    def _good_windows(self, references: Sequence[Reference]) -> list[tuple[Tensor, Tensor]]:
        """Boxes where defects would go, on the first few good photos."""
        photos = [replace(photo, allowed=None) for photo in self._inputs.good[:GOOD_PHOTOS]]
        inputs = DefectSet({self._defect: self._inputs.defects[self._defect][:_VIEWS]}, photos)
        planner, windows = Planner(inputs, Job(seed=self._seed, settings=self._job.settings)), []
        for number in sorted(range(_BOXES * len(photos)), key=lambda number: number % len(photos)):
            with suppress(NoRoomError):
                plan = planner.plan(Key(self._defect, number))
                reference, spot, seed = plan.targets[0]
                windows.append(references[reference].task(plan.photo, spot, seed)[:2])
        if not windows:
            planner.plan(Key(self._defect, 0))  # which says why
        return windows

    def _learn(self, canvas: MaskedLatents, word: str) -> tokens.Token:
        model, clip, _ = self._checkpoint
        return tokens.learn(
            model, clip, canvas, word, settings=self._settings, seed=self._seed, progress=self._progress
        )


def defect_views(vae: Vae, references: Sequence[Reference], count: int, seed: int) -> MaskedLatents:
    windows = [(reference.pixels, reference.mask) for reference in references]
    return _views(vae, windows, max(count, len(windows)), seed)


def varied(pixels: Tensor, mask: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
    """Flipped at random, and turned about a pixel of the mask, which therefore stays in the picture."""
    axes = np.flatnonzero(rng.random(2) < 0.5).tolist()
    pixels, mask = pixels.flip(axes), mask.flip(axes)
    spots = mask.nonzero()
    row, column = spots[(spots - spots.float().mean(0)).norm(dim=1).argmin()].tolist()
    degrees = rng.uniform(-MAX_TURN, MAX_TURN)
    turned = rotate(pixels.numpy(), degrees, center=(column, row), order=3, mode="edge")
    cover = rotate(mask.float().numpy(), degrees, center=(column, row), order=1)
    return torch.from_numpy(turned), torch.from_numpy(cover > 0.25)


def _views(vae: Vae, windows: Sequence[tuple[Tensor, Tensor]], count: int, seed: int) -> MaskedLatents:
    rng = np.random.default_rng(seed)
    pixels, masks = zip(*(varied(*window, rng) for window in islice(cycle(windows), count)), strict=True)
    return MaskedLatents.encode(vae, torch.stack(pixels), torch.stack([bounding_box(mask) for mask in masks]))
