"""The pictures that a token learns from: windows that are flipped and turned, each with the box round its mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import torch
from kornia.geometry.transform import get_rotation_matrix2d, warp_affine
from numpy.random import Generator
from torch import Tensor

from ...comfy.fingerprint import fingerprint, of_vae
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Vae
from ...data.masks import bounding_box
from ...placement.search import MAX_TURN
from ..windowed import Reference

MaskedWindow = tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Views:
    """`count` views of some windows, which take turns. They are made only if `encoded` is asked for.

    `blank` says whether they are for an inpainting model, which also needs each with its box blanked.
    """

    vae: Vae
    windows: Sequence[MaskedWindow]
    count: int
    seed: int
    blank: bool = True

    @classmethod
    def of_defects(
        cls, vae: Vae, references: Sequence[Reference], count: int, seed: int, *, blank: bool = True
    ) -> "Views":
        """`count` views of the references, and at least one of each."""
        windows = [(reference.pixels, reference.mask) for reference in references]
        return cls(vae, windows, max(count, len(windows)), seed, blank)

    def digest(self) -> str:
        """A digest of all that decides the views. Unlike their latents, it is the same on every device."""
        return fingerprint(of_vae(self.vae), self.windows, self.count, self.seed)

    @cached_property
    def encoded(self) -> MaskedLatents:
        rng = np.random.default_rng(self.seed)
        views = [augmented(pixels, mask, rng) for pixels, mask in islice(cycle(self.windows), self.count)]
        pixels = torch.stack([pixels for pixels, _ in views])
        boxes = torch.stack([bounding_box(mask) for _, mask in views])
        return MaskedLatents.encode(self.vae, pixels, boxes, blank=self.blank)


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
