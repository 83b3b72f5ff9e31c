"""Runs the UNet only to read its attention maps. Each pass stops at the last layer that it reads."""

from functools import partial

import torch
from comfy.model_base import BaseModel
from torch import Tensor

from ..diffusion import maps
from . import passes, patching, prompt
from .inpainting import MaskedLatents
from .model import Model, layer_at, layer_factors, training_sigmas
from .passes import Options
from .prompt import Encoded, Phrase


def layer_map(phrase: Phrase, factor: int, q: Tensor, k: Tensor, options: Options) -> maps.LayerMap:
    """Return the map of the phrase's word in one cross-attention layer, from that layer's queries and keys."""
    flags = prompt.flags(phrase.positions, phrase.length, k.shape[1]).to(q.device)
    return maps.LayerMap(factor, maps.word_shares(q, k, options["n_heads"], flags, patching.grid(options)))


def word_maps(unet: BaseModel, x: Tensor, sigma: Tensor, phrase: Phrase, concat: Tensor | None) -> Tensor:
    """Return the word's (B, H, W) attention maps on noisy latents, scaled to [0, 1]. A gradient can pass through."""
    found: list[maps.LayerMap] = []

    def read(factor: int, q: Tensor, k: Tensor, _v: Tensor, options: Options) -> None:
        found.append(layer_map(phrase, factor, q, k, options))

    layers = layer_factors(unet).items()
    readers = {layer: partial(read, factor) for layer, factor in layers if factor in maps.PAPER_FACTORS}
    prompts = Encoded.stack([phrase.encoded], len(x), x.device)
    passes.read(unet, x, sigma, prompts, passes.DIFFERENTIABLE, concat, kind="attn2", readers=readers)
    return maps.soft_map(found, x.shape[2:])


def attention_in(model: Model, latent: Tensor, phrase: Phrase, layer: int, at: float) -> tuple[Tensor, Tensor]:
    """Noise one VAE latent to the point `at` (0 to 1) down the schedule, and return two views of its attention.

    They are the word's map, and the (H, W, 3) principal components of self-attention in layer number `layer`.
    """
    pictures = []

    def read(q: Tensor, k: Tensor, _v: Tensor, options: Options) -> None:
        components = maps.principal_components(q, k, options["n_heads"])
        pictures.append(components.unflatten(0, patching.grid(options)))

    readers = {layer_at(model, layer): read}
    sigmas = training_sigmas(model)
    timestep = round((1 - at) * (len(sigmas) - 1))
    sigma = sigmas[timestep]
    noise = torch.randn(latent.shape, generator=torch.Generator().manual_seed(0))
    with passes.loaded(model, latent.shape) as unet:
        x = (unet.process_latent_in(latent.float().cpu()) + sigma * noise).to(model.load_device)
        unmasked = MaskedLatents(latent, cells=torch.zeros_like(latent[:, 0]), blanked=latent)
        concat = unmasked.concat(unet, x.device)  # tells an inpainting model that there is nothing to fill in
        passes.read(unet, x, sigma, phrase.encoded, passes.DIFFERENTIABLE, concat, kind="attn1", readers=readers)
        return word_maps(unet, x, sigma, phrase, concat)[0].cpu(), pictures[0]
