"""Decodes only the part of a window that a cut-paste start has redrawn."""

from torch import Tensor

from ...comfy import autoencoder
from ...comfy.model import Vae, cell_side
from ...compositing.cutout import ModelOutput
from ...data.masks import box_of
from ...diffusion.cells import latent_cells

_MARGIN = 4  # latent cells round the mask


def _widened(cells: slice, side: int) -> slice:
    """Add the margin to a run of cells. It gets at least half of the `side`, since a small crop's tones stray far."""
    length = min(max(cells.stop - cells.start + 2 * _MARGIN, side // 2), side)
    start = min(max((cells.start + cells.stop - length) // 2, 0), side - length)
    return slice(start, start + length)


def round_the_mask(vae: Vae, result: Tensor, start: Tensor, pixels: Tensor, mask: Tensor) -> ModelOutput:
    """Decode one crop of the `result` and of the `start` latent, and lay each over the window's `pixels`.

    A crop decodes to slightly other tones than the whole window. Only the two pictures' difference is added to the
    photo, and most of that error cancels in it.
    """
    grid = start.shape[2:]
    rows, columns = map(_widened, box_of(latent_cells(mask, grid)), grid)
    cell = cell_side(vae)

    def decoded(latent: Tensor) -> Tensor:
        window = pixels.clone()
        crop = autoencoder.decode(vae, latent[:, :, rows, columns])
        window[cell * rows.start : cell * rows.stop, cell * columns.start : cell * columns.stop] = crop
        return window

    return ModelOutput(generated=decoded(result), untouched=decoded(start))
