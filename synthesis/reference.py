"""The real defect: how the model sees it, and where on a good photo one like it may go."""

from numpy.random import Generator
from torch import Tensor

from ..errors import InputError
from ..host.model import Model, Vae, cell_side, window_side
from .focus import Window, window_for, zoom_for
from .part import PartFinder
from .place import place

_MOST_OF_A_PHOTO = 0.8


class Reference:
    """`pixels` and `mask` are the window round the defect."""

    def __init__(self, model: Model, vae: Vae, photo: Tensor, mask: Tensor, *, focus: bool) -> None:
        if mask.float().mean() > _MOST_OF_A_PHOTO:
            raise InputError("The defect's mask covers nearly the whole photo. Invert it: white must mark the defect.")
        self.zoom = zoom_for(mask, window_side(model, vae), cell_side(vae), focus=focus)
        window = window_for(mask, self.zoom)
        self.pixels, self.mask = window.crop(photo), window.crop_mask(mask)
        self._shape, self._finder = mask, PartFinder(photo, mask)

    def target(self, photo: Tensor, rng: Generator, *, boxed: bool) -> tuple[Tensor, Window]:
        """A full-size mask on the good photo's part, of the defect's shape or a box, and the window round it."""
        mask = place(self._shape, self._finder.regions(photo), photo.shape[:2], rng, boxed=boxed)
        return mask, window_for(mask, self.zoom)
