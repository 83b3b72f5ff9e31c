"""Turning a sampling loop into a ComfyUI SAMPLER, and running one outside a graph."""

from collections.abc import Callable
from typing import Any

import comfy.conds
import comfy.sample
import comfy.samplers
from torch import Tensor

from ..progress import Progress
from . import passes
from .autoencoder import decode, encode
from .backward import BackwardPasses
from .model import Conditioning, Model, Unet, Vae
from .passes import Options

type Sampler = comfy.samplers.KSAMPLER
Callback = Callable[..., None] | None


class SamplerRun:
    """What ComfyUI gives a sampling loop for one run. The model is already loaded."""

    def __init__(self, denoiser: Any, extra_args: Options, callback: Callback) -> None:
        self._denoiser = denoiser
        self._guider = denoiser.inner_model
        self._extra_args = extra_args
        self._callback = callback
        self._steps_done = 0
        self.model: Model = self._guider.model_patcher
        self.unet: Unet = self._guider.inner_model
        self.noise: Tensor = denoiser.noise
        self.start_latent: Tensor = denoiser.latent_image
        self.seed: int = extra_args["seed"] or 0
        passes.require_own_prompts(self.unet, self._guider.conds.values())

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        """Predict the clean latent under the prompts' guidance, and report one step of progress."""
        denoised = self._denoiser(x, sigma.repeat(len(x)), **self._extra_args)
        if self._callback is not None:
            self._callback({"i": self._steps_done, "x": x, "denoised": denoised, "sigma": sigma, "sigma_hat": sigma})
        self._steps_done += 1
        return denoised

    def set_inpainting_input(self, concat: Tensor) -> None:
        """Give the model these extra input channels, in place of any that the prompts carry."""
        for prompt in self._guider.conds.values():
            for entry in prompt:
                entry["model_conds"] = entry["model_conds"] | {"c_concat": comfy.conds.CONDNoiseShape(concat)}

    def use_fused_attention(self) -> None:
        """Replace ComfyUI's slower attention on a CPU, unless the user has chosen a back end."""
        options = self._extra_args["model_options"]["transformer_options"]
        options.update(passes.back_end(options, self.model.load_device))

    def backward_passes(self, x: Tensor) -> BackwardPasses:
        """Make room for backward passes on as many of these latents as fit, and keep every model of this run loaded."""
        return BackwardPasses(self.model, x.shape, rows=len(x), others=self._guider.loaded_models)


def custom_sampler(loop: Callable[[SamplerRun, Tensor, Tensor], Tensor]) -> Sampler:
    """Wrap a loop, which takes the run, the noisy latent and the sigmas, for SamplerCustomAdvanced."""

    def run(denoiser: Any, x: Tensor, sigmas: Tensor, extra_args: Options, callback: Callback, **_: Any) -> Tensor:
        return loop(SamplerRun(denoiser, extra_args, callback), x, sigmas)

    return comfy.samplers.KSAMPLER(run)


def sample(
    model: Model,
    sampler: Sampler,
    sigmas: Tensor,
    *,
    positive: Conditioning,
    negative: Conditioning,
    guidance: float,
    start: Tensor,
    noise: Tensor,
    seed: int,
    progress: Progress,
) -> Tensor:
    """Run a sampler as SamplerCustomAdvanced and CFGGuider do in a graph."""

    def report(_step: int, denoised: Tensor, _x: Tensor, _total: int) -> None:
        progress.step(denoised)

    return comfy.sample.sample_custom(
        model, noise, guidance, sampler, sigmas, positive, negative, start, callback=report, seed=seed
    )


def through_vae(vae: Vae, pixels: Tensor) -> Tensor:
    """Encode and decode a picture, which shows the VAE's own error.

    ComfyUI trims a picture to whole latent cells, and that margin stays as it is.
    """
    decoded = decode(vae, encode(vae, pixels[None]))
    height, width = decoded.shape[:2]
    top = (pixels.shape[0] - height) // 2
    left = (pixels.shape[1] - width) // 2
    result = pixels.clone()
    result[top : top + height, left : left + width] = decoded
    return result
