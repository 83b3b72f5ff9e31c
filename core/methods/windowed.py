"""What all diffusion methods share: each draws in a model-sized window round the defect."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

from torch import Tensor

from ..comfy import fingerprint, prompt
from ..comfy.memory import Batcher
from ..comfy.model import Model, Vae, cell_side, is_inpainting, window_side
from ..compositing.cut_paste import SourcePatch
from ..compositing.cutout import Cutout, ModelInput, ModelOutput, target_window
from ..compositing.focus import Window, Zoom, shared_zoom_for, window_for, zoom_for
from ..data.photos import Box, Photo
from ..data.sets import require_defect
from ..placement.groups import TEAM_SIZE
from ..placement.search import TargetMask
from .interface import Generator, MethodOutput, Request, Setup

_KEPT_REFERENCES = 8


class Reference:
    """A real defect as the model sees it: `pixels` and `mask` are the window round it.

    If it is `shared`, its zoom is one that other references have too.
    """

    def __init__(
        self, model: Model, vae: Vae, photo: Photo, mask: Tensor, *, focus: bool, shared: bool = False
    ) -> None:
        require_defect(mask, "The defect's mask")
        choose = shared_zoom_for if shared else zoom_for
        self.zoom = choose(mask, window_side(model, vae), cell_side(vae), focus=focus)
        window = window_for(mask, self.zoom)
        self.pixels = window.alone().crop(photo.pixels(window.box))
        self.mask = window.crop_mask(mask)
        self.patch = SourcePatch(photo, mask)

    def window(self, photo: Photo, target: TargetMask, anchor: Box | None = None) -> Window:
        """The window round a target on a good photo, or round its `anchor`, at this defect's zoom."""
        return target_window(anchor or target.box, photo.size, self.zoom)

    def cutout(self, photo: Photo, target: TargetMask, anchor: Box | None = None) -> Cutout:
        """That window's part of the photo. Leaving out the rest spares work on a large one."""
        window = self.window(photo, target, anchor)
        return Cutout(window.alone(), photo.pixels(window.box), target.within(window.box), self.patch.contrast)


class _SharedFraming:
    """Tells the planner which references can share a window, and where in it defects may go."""

    def __init__(self, setup: Setup, side: int, cell: int) -> None:
        self._defects = setup.inputs.defects
        self._zoom_for = partial(shared_zoom_for, side=side, cell=cell, focus=setup.focus)
        self._zooms = cache(self._read_zoom)

    def zoom(self, defect: str, reference: int) -> Zoom:
        return self._zooms(defect, reference)

    def room(self, defect: str, reference: int, anchor: Box, size: tuple[int, int]) -> Box:
        return target_window(anchor, size, self.zoom(defect, reference)).inner_box

    def _read_zoom(self, defect: str, reference: int) -> Zoom:
        _, mask = self._defects[defect][reference].read()
        return self._zoom_for(mask)


class WindowedGenerator(Generator):
    """Crops, batches and blends, so that a method has only to implement `generate`."""

    def __init__(self, setup: Setup) -> None:
        assert setup.checkpoint is not None
        self.setup = setup
        self.checkpoint = setup.checkpoint
        self.model, self.clip, self.vae = setup.checkpoint
        self.progress = setup.progress
        self.reference = lru_cache(_KEPT_REFERENCES)(self._read_reference)
        side, cell = window_side(self.model, self.vae), cell_side(self.vae)
        self._batcher = Batcher(self.model, side // cell)
        if setup.shared_windows:
            self.framing = _SharedFraming(setup, side, cell)

    @abstractmethod
    def generate(self, defect: str, inputs: Sequence[ModelInput]) -> list[ModelOutput]:
        """Draw a defect of this type in each window. The inputs name up to `TEAM_SIZE` references, in any order."""

    def cutout(self, request: Request) -> Cutout:
        """The part of the photo that the model works on. A method overrides this to start from something else."""
        reference = self.reference(request.defect, request.reference)
        return reference.cutout(request.photo, request.target, request.anchor)

    @property
    def batch_size(self) -> int:
        return self._batcher.size

    def model_record(self) -> dict[str, Any]:
        # A word may name an embedding, whose file can change.
        words = " ".join([self.setup.object, *self.setup.inputs.defects]).split()
        embeddings = [prompt.word_vectors(self.clip, word) for word in words if "embedding:" in word]
        digest = fingerprint.fingerprint(fingerprint.of_checkpoint(self.checkpoint), embeddings)
        return {"model": digest, "inpainting": is_inpainting(self.model)}

    def region(self, request: Request) -> Box:
        return self._window(request).box

    def draw(self, requests: Sequence[Request]) -> list[MethodOutput]:
        groups = defaultdict(list)
        for request in requests:
            shared_window = None if self.mixes_regions else self._window(request)
            groups[request.defect, shared_window].append(request)
        outputs: dict[Request, MethodOutput] = {}
        for (defect, _), group in groups.items():
            references = list(dict.fromkeys(request.reference for request in group))
            for first in range(0, len(references), TEAM_SIZE):
                some = [request for request in group if request.reference in references[first : first + TEAM_SIZE]]
                outputs.update(zip(some, self._draw_group(defect, some), strict=True))
        return [outputs[request] for request in requests]

    def _draw_group(self, defect: str, requests: Sequence[Request]) -> list[MethodOutput]:
        cutouts = [self.cutout(request) for request in requests]
        inputs = [
            cutout.model_input(request.seed, repeat=request.repeat, reference=request.reference)
            for request, cutout in zip(requests, cutouts, strict=True)
        ]
        generated = self._batcher.map(partial(self.generate, defect), inputs)
        outputs = []
        for request, cutout, output in zip(requests, cutouts, generated, strict=True):
            pixels, mask = cutout.blend(output)
            pixels = self.reference(defect, request.reference).patch.in_own_tones(cutout.good, pixels)
            outputs.append(MethodOutput(self.region(request), pixels, mask, cutout.contrast))
        return outputs

    def _window(self, request: Request) -> Window:
        return self.reference(request.defect, request.reference).window(request.photo, request.target, request.anchor)

    def _read_reference(self, defect: str, number: int) -> Reference:
        photo, mask = self.setup.inputs.defects[defect][number].read()
        return Reference(self.model, self.vae, photo, mask, focus=self.setup.focus, shared=self.setup.shared_windows)
