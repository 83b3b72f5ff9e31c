"""Both methods' sampling loops as host SAMPLERs, and running them outside a graph."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import comfy.conds
import comfy.sample
import comfy.samplers
import torch
from torch import Tensor

from ..diffusion.cells import latent_region
from ..errors import InputError
from ..methods.driftremover.equations import ddpm
from ..methods.driftremover.guidance import Guide, Scene, steering
from ..methods.o2mag.equations import ddim
from ..methods.o2mag.inversion import start_latent
from . import passes
from .inpainting import MaskedLatents
from .model import Conditioning, Model, Vae, require_supported, training_sigmas
from .passes import Options
from .progress import Progress

Callback = Callable[..., None] | None


def background_sampler(
    backgrounds: Sequence[ddim.Trajectory], masks: Sequence[Tensor], guides: Sequence[Guide] = ()
) -> comfy.samplers.KSAMPLER:
    """One background and mask for each latent of a batch, or one for all. Guides take only one."""
    background = backgrounds[0]
    targets = torch.stack([latent_region(mask, background.latents.shape[2:]).cells for mask in masks])

    def run(model: Any, x: Tensor, sigmas: Tensor, extra_args: Options, callback: Callback, **_: Any) -> Tensor:
        background.require(sigmas, x)
        if model.noise.any() and torch.allclose(model.latent_image, background.latents[:1].to(x), atol=1e-3):
            raise InputError("DDIM Invert's start latent is already noisy. Feed the sampler from DisableNoise.")
        guider = model.inner_model
        steer = steering(guider, guides, Scene(guider.inner_model, targets[0].to(x.device), None), x.shape)
        return ddim.sample(_denoiser(model, extra_args, callback), x, sigmas, backgrounds, targets[:, None], steer)

    return comfy.samplers.KSAMPLER(run)


def guided_sampler(canvas: MaskedLatents, guides: Sequence[Guide] = ()) -> comfy.samplers.KSAMPLER:
    """It gives an inpainting model the mask and the blanked picture itself, whatever the prompts carry."""

    def run(model: Any, x: Tensor, sigmas: Tensor, extra_args: Options, callback: Callback, **_: Any) -> Tensor:
        guider = model.inner_model
        require_supported(guider.model_patcher)
        _require_start(x, canvas)
        unet, coarse = guider.inner_model, canvas.cells[0].to(x.device)
        if (concat := canvas.concat(unet, x.device)) is not None:
            for entry in (entry for prompt in guider.conds.values() for entry in prompt):
                entry["model_conds"] = entry["model_conds"] | {"c_concat": comfy.conds.CONDNoiseShape(concat)}
        options = extra_args["model_options"]["transformer_options"]
        options.update(passes.back_end(options, x.device))
        return ddpm.sample(
            _denoiser(model, extra_args, callback),
            x,
            sigmas,
            unet.process_latent_in(canvas.latents).to(x),
            coarse,
            steer=steering(guider, guides, Scene(unet, coarse, concat), x.shape),
            generator=torch.Generator().manual_seed(~(extra_args["seed"] or 0) % 2**64),  # not the start noise's
        )

    return comfy.samplers.KSAMPLER(run)


def _require_start(x: Tensor, canvas: MaskedLatents) -> None:
    if x.shape[1:] != canvas.latents.shape[1:]:
        (height, width), (rows, columns) = x.shape[-2:], canvas.latents.shape[-2:]
        raise InputError(
            f"The latent being sampled is {width} x {height} cells, but Guided Sampler's image is {columns} x {rows}. "
            "Start from Guided Sampler's start latent."
        )
    if not x.any():
        raise InputError("Guided Sampler starts from noise. Feed SamplerCustomAdvanced from RandomNoise.")


def _denoiser(model: Any, extra_args: Options, callback: Callback) -> ddim.Denoiser:
    steps = count()

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        denoised = model(x, sigma.repeat(len(x)), **extra_args)
        if callback is not None:
            callback({"i": next(steps), "x": x, "denoised": denoised, "sigma": sigma, "sigma_hat": sigma})
        return denoised

    return denoise


def redraw(
    model: Model,
    backgrounds: Sequence[ddim.Trajectory],
    masks: Sequence[Tensor],
    positive: Conditioning,
    negative: Conditioning,
    *,
    guidance: float,
    progress: Progress,
) -> Tensor:
    """Sample the masked cells from the top of each trajectory, as SamplerCustomAdvanced does in a graph."""
    start = torch.cat([start_latent(model, background) for background in backgrounds])
    arguments = guidance, background_sampler(backgrounds, masks), backgrounds[0].sigmas, positive, negative, start
    return comfy.sample.sample_custom(model, torch.zeros_like(start), *arguments, callback=progress.callback, seed=0)


def fill(
    model: Model,
    canvas: MaskedLatents,
    guides: Sequence[Guide],
    positive: Conditioning,
    negative: Conditioning,
    *,
    steps: int,
    guidance: float,
    seed: int,
    progress: Progress,
) -> Tensor:
    """Sample the coarse mask from noise, as SamplerCustomAdvanced does with RandomNoise."""
    start, sigmas = torch.zeros_like(canvas.latents), ddpm.schedule(training_sigmas(model), steps)
    noise = torch.randn(start.shape, generator=torch.Generator().manual_seed(seed))
    arguments = guidance, guided_sampler(canvas, guides), sigmas, positive, negative, start
    return comfy.sample.sample_custom(model, noise, *arguments, callback=progress.callback, seed=seed)


def decode(vae: Vae, latent: Tensor) -> Tensor:
    """One latent's picture."""
    return vae.decode(latent)[0].float().cpu()


def through_vae(vae: Vae, pixels: Tensor) -> Tensor:
    """A picture with the VAE's own error. The host trims one to whole cells, and that margin stays as it is."""
    decoded, out = decode(vae, vae.encode(pixels[None])), pixels.clone()
    top, left = ((whole - kept) // 2 for whole, kept in zip(pixels.shape[:2], decoded.shape[:2], strict=True))
    out[top : top + decoded.shape[0], left : left + decoded.shape[1]] = decoded
    return out
