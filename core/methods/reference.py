"""A real defect as the model sees it."""

from dataclasses import replace

from torch import Tensor

from ..comfy.model import Model, Vae, cell_side, window_side
from ..compositing.blend import Task
from ..compositing.cut_paste import SourcePatch
from ..compositing.focus import Window, window_at, window_for, zoom_for
from ..data.photos import Box, Photo
from ..data.sets import require_defect
from ..placement.search import TargetMask


class Reference:
    """`pixels` and `mask` are the window round the defect."""

    def __init__(self, model: Model, vae: Vae, photo: Photo, mask: Tensor, *, focus: bool) -> None:
        require_defect(mask, "The defect's mask")
        self.zoom = zoom_for(mask, window_side(model, vae), cell_side(vae), focus=focus)
        window = window_for(mask, self.zoom)
        self.pixels, self.mask = window.alone().crop(photo.pixels(window.box)), window.crop_mask(mask)
        self.patch = SourcePatch(photo, mask)

    def window(self, box: Box, size: tuple[int, int]) -> Window:
        """Round a target's box, at the real defect's zoom, or further out if the target is too large for that."""
        extent = max(side.stop - side.start for side in box)
        too_large = self.zoom.span is not None and extent > self.zoom.span
        return window_at(box, size, replace(self.zoom, span=extent * 9 // 8) if too_large else self.zoom)

    def task(self, photo: Photo, spot: TargetMask, seed: int) -> Task:
        """A good photo's window round a target, as the model sees it."""
        window = self.window(spot.box, photo.size)
        local = window.alone()
        return Task(local.crop(photo.pixels(window.box)), local.crop_mask(spot.within(window.box)), seed)
