"""A defect type's two tokens, one for the defect and one for the good part, and the windows that they learn from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from ...comfy import prompt
from ...comfy.model import is_inpainting
from ...data.sets import DefectSet, RealDefect
from ...placement.planner import NoRoomError, Planner
from ...placement.plans import Try
from ...placement.references import SeparateDefect
from ..interface import Setup
from ..windowed import Reference
from ..words import defect_words, object_words
from . import textual_inversion
from .config import TextualInversionConfig
from .textual_inversion import Token
from .views import MaskedWindow, Views

GOOD_PHOTOS = 8
"""The good token learns from this many good photos, at most."""

_MAX_VIEWS = 64
_BOXES_PER_PHOTO = 4


class TokenPair:
    """Learns one defect type's tokens, each when it is first asked for.

    The words are checked at once, and all windows are found before any learning, so that errors come early.
    Without `with_good`, no good token will be asked for.
    """

    def __init__(
        self, setup: Setup, defect: str, config: TextualInversionConfig, seed: int = 0, *, with_good: bool = True
    ) -> None:
        assert setup.checkpoint is not None
        self._model, self._clip, self._vae = setup.checkpoint
        self._setup = setup
        self._defect = defect
        self._config = config
        self._seed = seed
        self._with_good = with_good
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
    def defect_views(self) -> Views:
        """The real defects' windows, flipped and turned, each with the box round its defect."""
        return self._views["defect"]

    @cached_property
    def _real_defects(self) -> Sequence[RealDefect]:
        """The first few whose boxes show a defect, or the first few of all if none does."""
        found = self._setup.inputs.defects[self._defect]
        distinct = (real for real in found if not (isinstance(real, SeparateDefect) and real.is_plain))
        return list(islice(distinct, _MAX_VIEWS)) or found[:_MAX_VIEWS]

    @cached_property
    def _views(self) -> dict[str, Views]:
        # A short run gets no more pictures than it can use.
        count = min(max(self._config.steps, 1) * self._config.batch, _MAX_VIEWS)
        references = [
            Reference(self._model, self._vae, *real.read(), focus=self._setup.focus) for real in self._real_defects
        ]
        blank = is_inpainting(self._model)
        views = {"defect": Views.of_defects(self._vae, references, count, self._seed, blank=blank)}
        if self._with_good and self._setup.inputs.good:
            views["good"] = Views(self._vae, self._good_windows(references), count, self._seed, blank)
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

    def _learn(self, views: Views, word: str) -> Token:
        return textual_inversion.learn(
            self._model, self._clip, views, word, config=self._config, seed=self._seed, progress=self._setup.progress
        )
