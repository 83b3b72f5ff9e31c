"""What each stage takes of a GPU's memory at SD 1.5's size and 512 px, counted on meta tensors."""

from contextlib import ExitStack
from functools import cached_property

import torch
from torch import nn

from ...core.comfy import passes, reading, stock
from ...core.comfy.backward import BackwardPasses
from ...core.comfy.clip_gradient import guard_residuals
from ...core.comfy.gradient import value_and_gradient
from ...core.comfy.inpainting import MaskedLatents
from ...core.comfy.model import training_sigmas
from ...core.comfy.prompt import Encoded, Phrase
from ...core.methods.driftremover import textual_inversion
from ...core.methods.driftremover.equations.textual_inversion import batches
from ...core.methods.o2mag import ago, dae, inversion, sampler, triag
from ...core.methods.o2mag.config import O2MAGConfig
from ...core.progress import Progress
from .allocations import peak

GB = 10**9


def _size(network: nn.Module) -> int:
    return sum(weight.nbytes for weight in network.parameters())


class Count:
    """Each method runs the code that users run, and returns its peak in bytes, over the `weights`."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.model, self._clip, self._autoencoder = stock.sd15_on_meta(dtype)
        self._dtype = dtype
        self._latent = torch.ones(1, 4, 64, 64)
        self._mask = torch.zeros(64, 64, dtype=torch.bool)
        self._mask[16:48, 16:48] = True
        self._conditioning = [[torch.ones(1, 77, 768), {}]]
        self._prompt = Encoded.of(self._conditioning)
        self._sigma = training_sigmas(self.model)[500]

    @cached_property
    def weights(self) -> int:
        """The UNet, the text encoder and the VAE, although ComfyUI unloads those that a stage does not use."""
        return sum(map(_size, (self.model.model, self._clip.cond_stage_model, self._autoencoder)))

    def backward(self, rows: int = 1, *, encoder: bool = False) -> BackwardPasses:
        """The passes that a job would choose, given the memory that ComfyUI finds free."""
        return BackwardPasses(
            self.model, self._latent.shape, rows=rows, encoder=self._clip.patcher if encoder else None
        )

    def ago(self, backward: BackwardPasses) -> int:
        objective = ago.Objective(self.model.model, self._latent, self._prompt, self._prompt, 7.5)
        return peak(lambda: backward.run(lambda: objective(self._prompt.context, self._sigma, self._latent)))

    def token(self, backward: BackwardPasses) -> int:
        pictures = MaskedLatents(self._latent, self._mask[None], self._latent)
        objective = textual_inversion.Objective(self.model, self._clip, pictures, backward)
        batch = next(batches(self._latent.shape, training_sigmas(self.model), backward.rows, seed=0))
        with ExitStack() as hooks:
            for hook in guard_residuals(self._clip.cond_stage_model):
                hooks.enter_context(hook)
            return peak(lambda: objective(torch.ones(1, 768), batch))

    def aar(self, backward: BackwardPasses) -> int:
        """One move of as many latents as the passes take at once."""
        latents = self._latent.repeat(backward.rows, 1, 1, 1)
        phrase = Phrase(self._conditioning, (1,))

        def energy(x: torch.Tensor) -> torch.Tensor:
            return reading.word_maps(self.model.model, x, self._sigma, phrase, None).mean()

        return peak(lambda: backward.run(lambda: value_and_gradient(energy, latents)))

    def o2mag(self) -> int:
        """One step with the warm start and the boost both on, which takes more than any real step or inversion."""
        config = O2MAGConfig(boost_start=0.0, warm_start=1.0)
        path = inversion.noised(self.model, self._latent, inversion.schedule(self.model, 2, start=0.5), seed=0)
        branch = triag.Branch(path, self._prompt, self._mask)
        model = dae.patch(triag.patch(self.model, [branch], [branch], config), [self._mask], (1,), config)
        prompts = self._conditioning, self._conditioning
        return peak(lambda: sampler.redraw(model, [path], [self._mask], *prompts, guidance=7.5, progress=Progress()))

    def guided_step(self) -> int:
        """A plain step under both prompts, as DriftRemover takes between its guides' moves."""
        prompts = Encoded.stack([self._prompt], 2, self._latent.device)
        return peak(lambda: passes.denoise(self.model.model, self._latent, self._sigma, prompts, passes.DIFFERENTIABLE))

    def vae(self) -> int:
        pixels = torch.ones(1, 3, 512, 512, dtype=self._dtype, device="meta")
        return peak(lambda: self._autoencoder.decoder(self._autoencoder.encoder(pixels)[:, :4]))

    def forced(self, rows: int = 1, *, recomputes: bool = False) -> BackwardPasses:
        """The passes in one form, whatever memory is free."""
        backward = self.backward()
        backward.rows = rows
        backward.recomputes = recomputes
        return backward


@torch.inference_mode()
def measure() -> dict[str, dict[str, float]]:
    """Return each stage's gigabytes, with the weights, in fp16 and in fp32."""
    results = {}
    for name, dtype in (("fp16", torch.float16), ("fp32", torch.float32)):
        count = Count(dtype)
        peaks = {
            "weights": 0,
            "ago": count.ago(count.forced()),
            "ago_recomputed": count.ago(count.forced(recomputes=True)),
            "token_4_rows": count.token(count.forced(4)),
            "token": count.token(count.forced()),
            "token_recomputed": count.token(count.forced(recomputes=True)),
            "aar": count.aar(count.forced()),
            "aar_recomputed": count.aar(count.forced(recomputes=True)),
            "o2mag": count.o2mag(),
            "guided_step": count.guided_step(),
            "vae": count.vae(),
        }
        results[name] = {stage: round((count.weights + size) / GB, 2) for stage, size in peaks.items()}
    return results
