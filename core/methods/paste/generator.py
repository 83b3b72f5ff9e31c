"""Drawing by cut-paste alone."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...compositing.cut_paste import MARGIN, SourcePatch
from ...data.photos import Box
from ...data.sets import require_defect
from ...placement.raster import grown
from ..interface import Generator, MethodOutput, Request, Setup
from .config import PasteConfig

_KEPT_PATCHES = 8


class PasteGenerator(Generator):
    def __init__(self, config: PasteConfig, setup: Setup) -> None:
        self._config = config
        self._setup = setup
        self._patch = lru_cache(_KEPT_PATCHES)(self._read_patch)

    def region(self, request: Request) -> Box:
        return grown(request.target.box, MARGIN, request.photo.size)

    def draw(self, requests: Sequence[Request]) -> list[MethodOutput]:
        outputs = [self._paste(request) for request in requests]
        self._setup.progress.step()
        return outputs

    def _paste(self, request: Request) -> MethodOutput:
        patch = self._patch(request.defect, request.reference)
        box = self.region(request)
        jitter = self._config.jitter.draw(np.random.default_rng(request.seed))
        pixels = patch.pasted(request.photo, box, request.target, jitter)
        return MethodOutput(box, pixels, request.target.within(box), patch.contrast, jitter.strength)

    def _read_patch(self, defect: str, number: int) -> SourcePatch:
        photo, mask = self._setup.inputs.defects[defect][number].read()
        return SourcePatch(photo, require_defect(mask, "The defect's mask"))
