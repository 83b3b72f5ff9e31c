"""One defect's trip through a model: cropping the window that the model sees, and blending its result back."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from ..data.photos import Box
from .blend import paste_back
from .focus import Window, Zoom, window_at


class ModelInput(NamedTuple):
    """A good photo's window at the model's size, and the mask in which its defect goes.

    `pasted` is the same window with the real defect warped in, for a cut-paste start.
    `repeat` says that the window and mask may have come up before, so the result has to vary with the seed.
    `reference` is the number of the real defect to draw, among those of its type.
    """

    pixels: Tensor
    mask: Tensor
    seed: int
    pasted: Tensor | None = None
    repeat: bool = False
    reference: int = 0


class ModelOutput(NamedTuple):
    """A generated window, the window that it started from after the VAE alone, and the model's own label if any."""

    generated: Tensor
    untouched: Tensor
    label: Tensor | None = None


def target_window(box: Box, photo_size: tuple[int, int], zoom: Zoom) -> Window:
    """The window round a target's box at the real defect's zoom, or further out if the target is too large for that."""
    extent = max(side.stop - side.start for side in box)
    if zoom.span is not None and extent > zoom.span:
        zoom = replace(zoom, span=extent * 9 // 8)
    return window_at(box, photo_size, zoom)


@dataclass(frozen=True, eq=False)
class Cutout:
    """A window on the pixels of a `good` photo, with the target `mask` on that photo.

    `contrast` is the real defect's, up to which a thin defect that the model smeared is made stronger.
    `pasted` is the photo with the real defect warped in, and `redrawn` is the share of the model's change to keep.
    """

    window: Window
    good: Tensor
    mask: Tensor
    contrast: float = 0.0
    pasted: Tensor | None = None
    redrawn: float = 1.0

    @property
    def start(self) -> Tensor:
        """The photo that the model starts from, and to which its change is added."""
        return self.good if self.pasted is None else self.pasted

    def model_input(self, seed: int, *, repeat: bool = False, reference: int = 0) -> ModelInput:
        pasted = None if self.pasted is None else self.window.crop(self.pasted)
        pixels, mask = self.window.crop(self.good), self.window.crop_mask(self.mask)
        return ModelInput(pixels, mask, seed, pasted, repeat, reference)

    def blend(self, output: ModelOutput) -> tuple[Tensor, Tensor]:
        """Return the photo with the model's change added, and the mask within which it was added."""
        mask = self.mask
        if output.label is not None:
            mask = mask & self.window.uncrop_mask(output.label)
        generated = output.untouched.lerp(output.generated, self.redrawn)
        # A cut-paste start has the real defect's contrast already.
        contrast = self.contrast if self.pasted is None else 0.0
        return paste_back(self.start, mask, self.window, generated, output.untouched, contrast), mask
