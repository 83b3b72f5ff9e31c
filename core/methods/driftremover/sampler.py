"""DriftRemover's sampling loop as a ComfyUI SAMPLER."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...comfy import patching, sampling
from ...comfy.guides import Guide, SamplerState, steering
from ...comfy.inpainting import MaskedLatents
from ...comfy.model import Conditioning, Model, Unet, require_supported, training_sigmas
from ...comfy.passes import Options
from ...comfy.sampling import Sampler, SamplerRun
from ...comfy.shared_prefix import shared_prefix
from ...errors import InputError
from ...progress import Progress
from .equations import ddpm


def guided_sampler(good: MaskedLatents, guides: Sequence[Guide] = (), seeds: Sequence[int] = ()) -> Sampler:
    """An ancestral sampler that fills a picture's mask.

    Give one picture for each latent of a batch, or one for all. With `seeds`, each latent's noise comes from its own
    seed, and not from the run's.
    It gives an inpainting model the mask and the blanked picture itself, whatever the prompts carry.
    """

    def loop(run: SamplerRun, x: Tensor, sigmas: Tensor) -> Tensor:
        require_supported(run.model)
        _require_noise_like(x, good.latents)
        coarse = good.cells.to(x.device)
        concat = good.concat(run.unet, x.device)
        if concat is not None:
            run.set_inpainting_input(concat)
        run.use_fused_attention()
        steer = steering(run, guides, SamplerState(run.unet, coarse, concat), x)
        noises = ddpm.step_noise(seeds or [run.seed], x.shape, len(sigmas) - 1).to(x)
        background = run.unet.process_latent_in(good.latents).to(x)
        return ddpm.sample(run.denoise, x, sigmas, background, coarse[:, None], steer=steer, noises=noises)

    return sampling.custom_sampler(loop)


def _require_noise_like(x: Tensor, latents: Tensor) -> None:
    if x.shape[1:] != latents.shape[1:]:
        height, width = x.shape[-2:]
        rows, columns = latents.shape[-2:]
        raise InputError(
            f"The latent being sampled is {width} x {height} cells, but Guided Sampler's image is {columns} x {rows}. "
            "Start from Guided Sampler's start latent."
        )
    if not x.any():
        raise InputError("Guided Sampler starts from noise. Feed SamplerCustomAdvanced from RandomNoise.")


def _with_shared_prefix(
    executor: Callable[..., list[Tensor]], unet: Unet, conds: patching.Conds, x: Tensor, sigma: Tensor, options: Options
) -> list[Tensor]:
    """Wrap one denoising call. A graph's own prompts may each cover a different area, so only `fill` does this."""
    with shared_prefix(unet, len(x), options):
        return executor(unet, conds, x, sigma, options)


def fill(
    model: Model,
    good: MaskedLatents,
    guides: Sequence[Guide],
    positive: Conditioning,
    negative: Conditioning,
    *,
    steps: int,
    guidance: float,
    seeds: Sequence[int],
    progress: Progress,
) -> Tensor:
    """Sample each picture's coarse mask from the noise of its own seed, and return the VAE latents."""
    shape = good.latents.shape[1:]
    noise = torch.stack([torch.randn(shape, generator=torch.Generator().manual_seed(seed)) for seed in seeds])
    return sampling.sample(
        patching.wrapped(model, "flawsmith_shared_prefix", _with_shared_prefix),
        guided_sampler(good, guides, seeds),
        ddpm.schedule(training_sigmas(model), steps),
        positive=positive,
        negative=negative,
        guidance=guidance,
        start=torch.zeros_like(good.latents),
        noise=noise,
        seed=0,
        progress=progress,
    )
