"""A defect type's two tokens, one for the defect and one for the good part, and the pictures that they learn from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import torch
from kornia.geometry.transform import get_rotation_matrix2d, warp_affine
from numpy.random import Generator
from torch import Tensor

from ...comfy import prompt
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Vae
from ...data.masks import bounding_box
from ...data.sets import DefectSet, RealDefect
from ...placement.planner import NoRoomError, Planner
from ...placement.plans import Try
from ...placement.references import SeparateDefect
from ...placement.search import MAX_TURN
from ..interface import Setup
from ..windowed import Reference
from ..words import defect_words, object_words
from . import textual_inversion
from .config import TextualInversionConfig
from .textual_inversion import Token

GOOD_PHOTOS = 8
"""The good token learns from this many good photos, at most."""

_MAX_VIEWS = 64
_BOXES_PER_PHOTO = 4

MaskedWindow = tuple[Tensor, Tensor]


class TokenPair:
    """Learns one defect type's tokens, each when it is first asked for.

    The words are checked at once, and all pictures are made before any learning, so that errors come early.
    """

    def __init__(self, setup: Setup, defect: str, config: TextualInversionConfig, seed: int = 0) -> None:
        assert setup.checkpoint is not None
        self._model, self._clip, self._vae = setup.checkpoint
        self._setup = setup
        self._defect = defect
        self._config = config
        self._seed = seed
        self._defect_word = defect_words(defect)
        self._good_word = object_words(setup.object)
        for word in (self._defect_word, self._good_word):
            prompt.word_vectors(self._clip, word)

    @cached_property
    def defect(self) -> Token:
        return self._learn(self.defect_views, self._defect_word)

    @cached_property
    def good(self) -> Token:
        """This needs good photos in the set."""
        return self._learn(self._views["good"], self._good_word)

    @property
    def defect_views(self) -> MaskedLatents:
        """The real defects' windows, flipped and turned, each with the box round its defect."""
        return self._views["defect"]

    @cached_property
    def _real_defects(self) -> Sequence[RealDefect]:
        """The first few whose boxes show a defect, or the first few of all if none does."""
        found = self._setup.inputs.defects[self._defect]
        distinct = (real for real in found if not (isinstance(real, SeparateDefect) and real.is_plain))
        return list(islice(distinct, _MAX_VIEWS)) or found[:_MAX_VIEWS]

    @cached_property
    def _views(self) -> dict[str, MaskedLatents]:
        # A short run gets no more pictures than it can use.
        count = min(max(self._config.steps, 1) * self._config.batch, _MAX_VIEWS)
        references = [
            Reference(self._model, self._vae, *real.read(), focus=self._setup.focus) for real in self._real_defects
        ]
        views = {}
        if self._setup.inputs.good:
            views["good"] = _encode_views(self._vae, self._good_windows(references), count, self._seed)
        views["defect"] = defect_views(self._vae, references, count, self._seed)
        return views

    def _good_windows(self, references: Sequence[Reference]) -> list[MaskedWindow]:
        """Windows on the first few good photos, each with a box where a defect would go."""
        photos = [replace(photo, allowed=None) for photo in self._setup.inputs.good[:GOOD_PHOTOS]]
        planner = Planner(DefectSet({self._defect: self._real_defects}, photos), seed=self._seed, boxed=True)
        windows = []
        errors = []
        for photo in range(len(photos)):
            for box in range(_BOXES_PER_PHOTO):
                try:
                    plan = planner.plan(Try(self._defect, photo + box * len(photos)))
                except NoRoomError as error:
                    errors.append(error)
                    continue
                (target,) = plan.targets
                window = references[target.reference].cutout(plan.photo, target.mask).model_input(target.seed)
                windows.append((window.pixels, window.mask))
        if not windows:
            raise errors[0]
        return windows

    def _learn(self, pictures: MaskedLatents, word: str) -> Token:
        return textual_inversion.learn(
            self._model, self._clip, pictures, word, config=self._config, seed=self._seed, progress=self._setup.progress
        )


def defect_views(vae: Vae, references: Sequence[Reference], count: int, seed: int) -> MaskedLatents:
    """Encode `count` augmented views of the references, and at least one of each."""
    windows = [(reference.pixels, reference.mask) for reference in references]
    return _encode_views(vae, windows, max(count, len(windows)), seed)


def augmented(pixels: Tensor, mask: Tensor, rng: Generator) -> MaskedWindow:
    """Flip a window at random, and turn it about a pixel of the mask, which therefore stays in the picture."""
    axes = np.flatnonzero(rng.random(2) < 0.5).tolist()
    pixels = pixels.flip(axes)
    mask = mask.flip(axes)
    points = mask.nonzero()
    distances = (points - points.float().mean(0)).norm(dim=1)
    centre = points[distances.argmin()].flip(0).float()  # kornia wants x before y
    degrees = torch.tensor([rng.uniform(-MAX_TURN, MAX_TURN)])
    matrix = get_rotation_matrix2d(centre[None], degrees, scale=torch.ones(1, 2))
    size = mask.shape[0], mask.shape[1]
    turned = warp_affine(pixels.permute(2, 0, 1)[None], matrix, size, "bicubic", "reflection")
    cover = warp_affine(mask[None, None].float(), matrix, size)
    return turned[0].permute(1, 2, 0).clamp(0, 1), cover[0, 0] > 0.25


def _encode_views(vae: Vae, windows: Sequence[MaskedWindow], count: int, seed: int) -> MaskedLatents:
    rng = np.random.default_rng(seed)
    views = [augmented(pixels, mask, rng) for pixels, mask in islice(cycle(windows), count)]
    pixels = torch.stack([pixels for pixels, _ in views])
    boxes = torch.stack([bounding_box(mask) for _, mask in views])
    return MaskedLatents.encode(vae, pixels, boxes)
