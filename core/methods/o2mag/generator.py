"""All of O2MAG's stages in order. What is computed for a reference, or for a good window, is used again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...comfy import autoencoder, prompt
from ...comfy.memory import batches_pay
from ...comfy.model import Conditioning
from ...comfy.prompt import Encoded, Phrase
from ...compositing.cutout import Cutout, ModelInput, ModelOutput
from ..interface import Request, Setup
from ..windowed import WindowedGenerator
from ..words import defect_words, object_words
from . import ago, dae, decoding, inversion, sampler, triag
from .config import O2MAGConfig
from .equations.ddim import Trajectory
from .kept_references import KeptReferences

# How many of each are kept in memory.
_KEPT_PROMPTS = 64
_KEPT_INVERSIONS = 128


def object_prompt(object: str) -> str:
    return f"a photo of a {object_words(object)}"


def defect_prompt(object: str, defect: str) -> str:
    return f"{object_prompt(object)} with a {defect_words(defect)}"


class O2MAGGenerator(WindowedGenerator):
    def __init__(self, config: O2MAGConfig, setup: Setup) -> None:
        super().__init__(setup)
        inversion.require_text_to_image(self.model)
        triag.injected_layers(self.model, config.first_layer)  # refuses a layer that the model lacks, before AGO
        self._config = config
        self._sigmas = inversion.schedule(self.model, config.steps, config.cut_paste_start)

        self._empty_prompt = prompt.encode(self.clip, "")
        self._negative_prompt = prompt.encode(self.clip, config.negative)
        self._object_prompt = Encoded.of(prompt.encode(self.clip, object_prompt(setup.object)))
        self._defect_prompts = {
            defect: Phrase.of(self.clip, defect_prompt(setup.object, defect), defect_words(defect))
            for defect in setup.inputs.defects
        }

        self._reference_latent = lru_cache(_KEPT_PROMPTS)(self._encode_reference)
        self._optimised_prompt = lru_cache(_KEPT_PROMPTS)(self._optimise_prompt)
        self._references = KeptReferences(self.model, self._invert_reference)
        self._inversions: dict[bytes, Trajectory] = {}

        sampling_steps = len(self._sigmas) - 1
        self._inversion_steps = sampling_steps if config.inverted else 0
        self.preparing_steps = config.ago_steps
        self.drawing_steps = self._inversion_steps + sampling_steps
        self.mixes_regions = batches_pay(self.model.load_device)

    def type_record(self, defect: str) -> dict[str, Any]:
        return {"prompt": defect_prompt(self.setup.object, defect)}

    def prepare(self, defect: str, reference: int) -> None:
        self._optimised_prompt(defect, reference)

    def cutout(self, request: Request) -> Cutout:
        cutout = super().cutout(request)
        if not self._config.cut_paste_start:
            return cutout
        rng = np.random.default_rng(request.seed)
        jitter = self._config.jitter.draw(rng)
        redrawn = max(rng.uniform(self._config.jitter.redrawn, 1), 0)
        patch = self.reference(request.defect, request.reference).patch
        pasted = patch.pasted(request.photo, self.region(request), request.target, jitter)
        return replace(cutout, pasted=pasted, redrawn=redrawn)

    def generate(self, defect: str, inputs: Sequence[ModelInput]) -> list[ModelOutput]:
        config = self._config
        phrase = self._defect_prompts[defect]
        positive = self._optimised_prompts(defect, [one.reference for one in inputs])
        references = self._references.for_batch([(defect, one.reference) for one in inputs])

        # Inputs that share a window share its latent, and so its decoding too.
        encoded: dict[bytes, Tensor] = {}

        def encode(pixels: Tensor) -> Tensor:
            key = pixels.numpy().tobytes()
            if key not in encoded:
                encoded[key] = autoencoder.encode(self.vae, pixels[None])
            return encoded[key]

        latents = [encode(one.pixels if one.pasted is None else one.pasted) for one in inputs]
        if config.inverted:
            normals = self._invert_windows([encode(one.pixels) for one in inputs])
            starts = [self._start(*each) for each in zip(inputs, normals, latents, strict=True)]
        else:
            seeds = [one.seed for one in inputs]
            starts = [self._noised(latent, seed) for latent, seed in zip(latents, seeds, strict=True)]
            normals = starts

        masks = [one.mask for one in inputs]
        normal_branches = [triag.Branch(path, phrase.encoded, mask) for path, mask in zip(normals, masks, strict=True)]
        model = triag.patch(self.model, references, normal_branches, config)
        model = dae.patch(model, masks, phrase.positions, config)
        results = sampler.redraw(
            model, starts, masks, positive, self._negative_prompt, guidance=config.guidance, progress=self.progress
        )

        decode = cache(partial(autoencoder.decode, self.vae))
        return [
            ModelOutput(generated=decode(result), untouched=decode(latent))
            if one.pasted is None
            else decoding.round_the_mask(self.vae, result, latent, one.pasted, one.mask)
            for one, result, latent in zip(inputs, results.split(1), latents, strict=True)
        ]

    def _start(self, one: ModelInput, normal: Trajectory, latent: Tensor) -> Trajectory:
        """The trajectory that one window is sampled from, given its good photo's."""
        start = normal
        if one.pasted is not None:
            start = inversion.cut_paste_start(self.model, start, latent)
        if one.repeat:
            start = inversion.renoised(start, one.mask, one.seed)
        return start

    def _noised(self, latent: Tensor, seed: int) -> Trajectory:
        return inversion.noised(self.model, latent, self._sigmas, seed)

    def _invert(self, latents: Tensor) -> list[Trajectory]:
        return inversion.invert(self.model, latents, self._empty_prompt, self._sigmas, self.progress)

    def _invert_windows(self, latents: Sequence[Tensor]) -> list[Trajectory]:
        """Invert those that are new. Windows snap to a grid, so the same one often comes up again."""
        keys = [latent.float().cpu().numpy().tobytes() for latent in latents]
        new = {key: latent for key, latent in zip(keys, latents, strict=True) if key not in self._inversions}
        if new:
            self._inversions.update(zip(new, self._invert(torch.cat(list(new.values()))), strict=True))
        trajectories = [self._inversions[key] for key in keys]
        for oldest in list(self._inversions)[:-_KEPT_INVERSIONS]:
            del self._inversions[oldest]
        return trajectories

    def _encode_reference(self, defect: str, reference: int) -> Tensor:
        return autoencoder.encode(self.vae, self.reference(defect, reference).pixels[None])

    def _optimise_prompt(self, defect: str, reference: int) -> Conditioning:
        return ago.optimise_prompt(
            self.model,
            self._reference_latent(defect, reference),
            self._defect_prompts[defect].conditioning,
            self._negative_prompt,
            config=self._config,
            seed=0,
            progress=self.progress,
        )

    def _optimised_prompts(self, defect: str, references: Sequence[int]) -> Conditioning:
        """One conditioning with a row for each of these references."""
        entries = [self._optimised_prompt(defect, reference)[0] for reference in references]
        _, extras = entries[0]
        return [[torch.cat([context for context, _ in entries]), extras]]

    def _invert_reference(self, defect: str, reference: int) -> triag.Branch:
        latent = self._reference_latent(defect, reference)
        self.progress.total += self._inversion_steps
        (trajectory,) = self._invert(latent) if self._config.inverted else [self._noised(latent, 0)]
        return triag.Branch(trajectory, self._object_prompt, self.reference(defect, reference).mask)
