"""A checkpoint of SD 1.5's full size with random weights, which take as long and as much memory as real ones."""

import torch
from torch import Tensor

from ...core.comfy.stock import sd15_shapes


def random_weights(*, inpainting: bool = False) -> dict[str, Tensor]:
    """In fp16, named as in a checkpoint file, and scaled so that activations stay near 1."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(0)

    def draw(name: str, shape: torch.Size) -> Tensor:
        values = torch.randn(shape, generator=generator, device=device)
        if len(shape) > 1:
            return values * 0.8 / shape[1:].numel() ** 0.5
        return 1 + 0.1 * values if name.endswith("weight") else 0.02 * values

    return {name: draw(name, shape).half().cpu() for name, shape in sd15_shapes(inpainting=inpainting).items()}
