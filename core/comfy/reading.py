"""Passes that only read attention. Each stops at the last layer that it reads."""

from functools import partial

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..diffusion import maps
from . import passes, patching, prompt
from .inpainting import MaskedLatents
from .model import Model, layer_at, layer_factors, training_sigmas
from .passes import Options
from .prompt import Phrase


def layer_map(phrase: Phrase, factor: int, q: Tensor, k: Tensor, options: Options) -> maps.LayerMap:
    flags = prompt.flags(phrase.positions, phrase.length, k.shape[1]).to(q.device)
    return maps.LayerMap(factor, maps.word_shares(q, k, options["n_heads"], flags, patching.grid(options)))


def word_map(unet: BaseModel, x: Tensor, sigma: Tensor, phrase: Phrase, concat: Tensor | None) -> Tensor:
    """The soft map of one latent, which a gradient can pass through."""
    found: list[maps.LayerMap] = []

    def read(factor: int, q: Tensor, k: Tensor, _v: Tensor, options: Options) -> None:
        found.append(layer_map(phrase, factor, q, k, options))

    layers = layer_factors(unet).items()
    readers = {layer: partial(read, factor) for layer, factor in layers if factor in maps.PAPER_FACTORS}
    passes.read(unet, x, sigma, phrase.encoded, passes.DIFFERENTIABLE, concat, kind="attn2", readers=readers)
    return maps.soft_map(found, x.shape[2:])[0]


def attention_in(model: Model, latent: Tensor, phrase: Phrase, layer: int, at: float) -> tuple[Tensor, Tensor]:
    """For one VAE latent noised to `at`: the word's soft map, and a layer's (H, W, 3) principal components."""
    pictures = []

    def read(q: Tensor, k: Tensor, _v: Tensor, options: Options) -> None:
        pictures.append(maps.principal_components(q, k, options["n_heads"]).unflatten(0, patching.grid(options)))

    readers, levels = {layer_at(model, layer): read}, training_sigmas(model)
    sigma = levels[round((1 - at) * (len(levels) - 1))]
    noise = torch.randn(latent.shape, generator=torch.Generator().manual_seed(0))
    with passes.loaded(model, latent.shape) as unet:
        x = (unet.process_latent_in(latent.float().cpu()) + sigma * noise).to(model.load_device)
        concat = MaskedLatents(latent, torch.zeros_like(latent[:, 0]), latent).concat(
            unet, x.device
        )  # nothing to fill in
        passes.read(unet, x, sigma, phrase.encoded, passes.DIFFERENTIABLE, concat, kind="attn1", readers=readers)
        return word_map(unet, x, sigma, phrase, concat).cpu(), pictures[0]
