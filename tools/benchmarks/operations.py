"""Counts the calls that a job makes to its UNet and VAE, and prices them in FLOPs at SD 1.5's size."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from ...core.comfy import stock
from ...core.comfy.model import Checkpoint
from ...core.comfy.prompt import Encoded
from ...core.methods.o2mag import dae, inversion, sampler, triag
from ...core.methods.o2mag.config import O2MAGConfig
from ...core.progress import Progress
from .allocations import as_on_a_gpu

TARGET, SIDE, WHOLE = UNET_KINDS = "unet_target", "unet_stopped_early", "unet_whole"
"""A UNet evaluation is the sampler's with TriAG, or a side branch's, or an ordinary one, as in inversion."""

ENCODE, DECODE = "vae_encode", "vae_decode"

_PIXELS, _CELLS = 512, 64  # along a window's side
_PLAIN_IMAGE = {WHOLE: 100, DECODE: 1}
_PRICING_STEPS = 10  # the fewest that give the warm start and the boost their true shares

# PyTorch's counter lacks a formula for the kernel that meta tensors are given.
_FUSED_ATTENTION = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, **_: sdpa_flop_count(q, k, v)
}

type Counts = dict[str, float]


@contextmanager
def _watching(unet: nn.Module, note: Callable[[str, int], None]) -> Iterator[None]:
    """Call `note` after each UNet pass, with its kind and its number of rows."""

    def after(_unet: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor | None) -> None:
        sampled = "cond_or_uncond" in kwargs["transformer_options"]
        note(SIDE if output is None else TARGET if sampled else WHOLE, len(args[0]))

    with unet.register_forward_hook(after, with_kwargs=True, always_call=True):
        yield


@contextmanager
def counting(checkpoint: Checkpoint) -> Iterator[Counts]:
    """Yield the counts so far. The UNet's are in rows, and the VAE's in windows' worth of area."""
    counts = dict.fromkeys([*UNET_KINDS, ENCODE, DECODE], 0.0)

    def add(kind: str, amount: float) -> None:
        counts[kind] += amount

    def add_area(kind: str, side: int, _half: nn.Module, args: tuple[Tensor, ...]) -> None:
        add(kind, args[0][:, 0].numel() / side**2)

    autoencoder = checkpoint.vae.first_stage_model
    with ExitStack() as hooks:
        hooks.enter_context(_watching(checkpoint.model.model.diffusion_model, add))
        hooks.enter_context(autoencoder.encoder.register_forward_pre_hook(partial(add_area, ENCODE, _PIXELS)))
        hooks.enter_context(autoencoder.decoder.register_forward_pre_hook(partial(add_area, DECODE, _CELLS)))
        yield counts


def flops_of_each(config: O2MAGConfig) -> Counts:
    """The mean FLOPs of one of each kind, counted on meta tensors with a mask that fills 8% of the window."""
    model, _, autoencoder = stock.sd15_on_meta(torch.float16)
    flops: Counter[str] = Counter()
    rows: Counter[str] = Counter()
    counter = FlopCounterMode(display=False, custom_mapping=_FUSED_ATTENTION)

    def note(kind: str, count: int) -> None:
        flops[kind] += counter.get_total_flops() - flops.total()
        rows[kind] += count

    mask = torch.zeros(_CELLS, _CELLS, dtype=torch.bool)
    mask[23:41, 23:41] = True
    latent = torch.ones(1, 4, _CELLS, _CELLS)
    prompt = [[torch.ones(1, 77, 768), {}]]
    path = inversion.noised(model, latent, inversion.schedule(model, _PRICING_STEPS, config.cut_paste_start), seed=0)
    branch = triag.Branch(path, Encoded.of(prompt), mask)
    patched = dae.patch(triag.patch(model, [branch], [branch], config), [mask], (1,), config)
    with as_on_a_gpu(), counter, _watching(model.model.diffusion_model, note):
        inversion.invert(model, latent, prompt, path.sigmas[-2:], Progress())
        sampler.redraw(patched, [path], [mask], prompt, prompt, guidance=config.guidance, progress=Progress())
        autoencoder.encoder(torch.ones(1, 3, _PIXELS, _PIXELS, dtype=torch.float16, device="meta"))
        note(ENCODE, 1)
        autoencoder.decoder(latent.to("meta", torch.float16))
        note(DECODE, 1)
    return {kind: flops[kind] / rows[kind] for kind in rows}


def in_plain_images(counts: Mapping[str, float], flops: Mapping[str, float]) -> Counts:
    """What each kind's count costs, where a plain image of 50 guided steps costs 1."""
    plain = sum(count * flops[kind] for kind, count in _PLAIN_IMAGE.items())
    return {kind: count * flops[kind] / plain for kind, count in counts.items()}
