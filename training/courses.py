"""What the sandbox model is shown at each step, and how fast it then learns."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..host.sandbox import SIDE
from ..host.sandbox_vae import CELL
from ..methods.cells import touched
from .coarse import coarse_mask
from .examples import Caption, Example, Task, guided_batch, pair, worded_batch
from .looks import token_batch

_RATE = 2e-3
_WARM_UP = 100
_DECAY = 0.4  # the last share of a course, in which the rate falls to zero
_WORDS_LEARNED = 4000  # until this step, every caption names its own defect
_GUIDED_FROM = 9750  # from this step, a third of the batches are guided, and a third keep the words meaningful
_TOKENS_FROM = 12_000  # a second course starts here, in which three batches of five are DriftRemover's
_CAMERA_FROM = 26_250  # a third starts here, with batches that need a GPU and grafts that look like photos


class Batch(NamedTuple):
    """Whole pairs. In a `guided` batch the second half repeats the first under the negative prompt."""

    tasks: list[Task]
    captions: list[Caption]
    guided: bool
    images: Tensor
    cleans: Tensor
    labels: Tensor
    parts: Tensor
    holes: Tensor  # coarse masks, on the latent's cells


class Courses(Dataset[Batch]):
    """A batch for each of `steps`, which depends on nothing but its step. The third course's have `pairs` pairs."""

    def __init__(self, steps: int, pairs: int) -> None:
        self._steps, self._pairs = steps, pairs

    def rate(self, step: int) -> float:
        """It warms up and decays in each course."""
        return _RATE * min(1, (step - self._course(step)[0] + 1) / _WARM_UP, self._left(step) / _DECAY)

    def __getitem__(self, step: int) -> Batch:
        torch.manual_seed(step)
        examples, guided = self._examples(step, np.random.default_rng(step))
        images, cleans, labels, parts = (
            torch.stack([getattr(example, name) for example in examples])
            for name in ("image", "clean", "label", "part")
        )
        grid = [side // CELL for side in labels.shape[1:]]
        holes = torch.stack([coarse_mask(touched(label, grid)) for label in labels])
        words = [example.task for example in examples], [example.caption for example in examples]
        return Batch(*words, guided, images.half(), cleans.half(), labels, parts.half(), holes)

    def _course(self, step: int) -> tuple[int, int]:
        starts = 0, _TOKENS_FROM, _CAMERA_FROM
        return max(s for s in starts if s <= step), min(s for s in (*starts, self._steps) if s > step)

    def _left(self, step: int) -> float:
        first, end = self._course(step)
        return (end - step) / (end - first)

    def _examples(self, step: int, rng: np.random.Generator) -> tuple[list[Example], bool]:
        # Half-size windows teach the same lessons at a quarter of the cost, so full ones come mostly at the end.
        full = step % (2 if self._left(step) < _DECAY else 4) == 0
        side, pairs = (SIDE * CELL, 4) if full else (SIDE * CELL // 2, 8)
        if camera := step >= _CAMERA_FROM:
            side, pairs, kind = SIDE * CELL, self._pairs, ("token", "guided", "plain")[step % 3]
        elif step >= _TOKENS_FROM:
            kind = ("token", "guided", "token", "plain", "token")[step % 5]
        else:
            kind = ("plain", "guided", "worded")[step % 3] if step >= _GUIDED_FROM else "plain"
        match kind:
            case "guided":
                return guided_batch(rng, side, pairs, camera=camera), True
            case "token":
                return token_batch(rng, side, pairs), False
            case "worded":
                return worded_batch(rng, side, pairs), False
        misname = step >= _WORDS_LEARNED
        return [example for _ in range(pairs) for example in pair(rng, side, misname=misname, camera=camera)], False
