"""Small O2MAG and DriftRemover cases, wired from the nodes as a user would wire them."""

from functools import cached_property

import torch
from comfy_extras.nodes_custom_sampler import CFGGuider, DisableNoise, RandomNoise, SamplerCustomAdvanced
from models import conditioning, random
from shapes import box, speckle

from flawsmith.core.comfy import prompt
from flawsmith.core.comfy.model import training_sigmas
from flawsmith.core.methods.driftremover.equations import ddpm
from flawsmith.nodes import (
    AttentionRefinement,
    BackgroundSampler,
    DDIMInvert,
    DualAttentionEnhancement,
    GuidedSampler,
    PatternOptimization,
    TriBranchAttention,
)

SCALE = 0.18215
PROMPT = "a photo of a nut with a broken_large"


class Case:
    """Latents are in the UNet's scale, and masks are latent-sized."""

    tokens = (8, 9, 10)

    def __init__(self, model, clip, shape=(16, 16), steps=10):
        self.scale = model.model.latent_format.scale_factor
        self.model, self.clip, self.steps = model, clip, steps
        self.reference_latent, self.normal_latent = random(1, 1, 4, *shape), random(2, 1, 4, *shape)
        self.positive, self.negative, self.reference_cond, self.normal_cond = random(3, 4, 1, 77, 64)
        self.empty = prompt.encode(clip, "")[0][0]
        self.reference_mask, self.target_mask = torch.zeros(2, *shape, dtype=torch.bool)
        self.reference_mask[2:7, 3:6] = True
        self.target_mask[9, 4:] = self.target_mask[10:13, 9:11] = True

    def invert(self, z, steps=None):
        return DDIMInvert.execute(self.model, self.clip, {"samples": z / self.scale}, steps or self.steps).args

    @cached_property
    def reference(self):
        return self.invert(self.reference_latent)

    @cached_property
    def normal(self):
        return self.invert(self.normal_latent)

    def pixels(self, mask):
        """One pixel in the corner of each cell: "touches" has to be enough."""
        image = torch.zeros(1, 8 * mask.shape[0], 8 * mask.shape[1])
        image[0, 7::8, ::8] = mask
        return image

    def triag(self, model, **changes):
        inputs = {
            "reference": self.reference[0],
            "reference_mask": self.pixels(self.reference_mask),
            "reference_prompt": conditioning(self.reference_cond),
            "normal": self.normal[0],
            "target_mask": self.pixels(self.target_mask),
            "normal_prompt": conditioning(self.normal_cond),
        }
        return execute(TriBranchAttention, model=model, **inputs | changes)[0]

    def dae(self, model, **changes):
        inputs = {"clip": self.clip, "target_mask": self.pixels(self.target_mask), "prompt": PROMPT}
        return execute(DualAttentionEnhancement, model=model, **inputs | {"defect": "broken_large"} | changes)[0]

    def sample(self, model, **options):
        return self.sample_latent(model, **options)["samples"] * self.scale

    def sample_latent(
        self, model, *, cfg=7.5, sampler=None, sigmas=None, noise=None, start=None, guider=None, **prompts
    ):
        trajectory, latent, levels = self.normal
        prompts = {"positive": conditioning(self.positive), "negative": conditioning(self.negative)} | prompts
        output = SamplerCustomAdvanced.execute(
            noise=noise or DisableNoise.execute().args[0],
            guider=guider or CFGGuider.execute(model=model, cfg=cfg, **prompts).args[0],
            sampler=sampler or BackgroundSampler.execute(trajectory, self.pixels(self.target_mask)).args[0],
            sigmas=levels if sigmas is None else sigmas,
            latent_image=start or latent,
        )
        return output.args[0]


class Fill:
    """A box on a 64 x 48 picture, which the sandbox VAE makes a 16 x 12 latent."""

    def __init__(self, model, clip, vae):
        self.model, self.clip, self.vae = model, clip, vae
        self.image, self.mask = speckle((48, 64))[None], box((48, 64), 12, 20, 24, 28)[None].float()
        self.real = {"samples": vae.encode(speckle((48, 64), 1, level=0.2)[None])}

    def aar(self, **changes):
        return execute(AttentionRefinement, **{"clip": self.clip, "defect": "hole", "good": "metal"} | changes)[0]

    def apo(self, **changes):
        return execute(PatternOptimization, **{"real": self.real, "real_masks": self.mask} | changes)[0]

    def sample(self, guidance=(), *, model=None, seed=0, steps=5, positive=None, noise=None, start=None):
        sampler, empty = execute(
            GuidedSampler, vae=self.vae, image=self.image, coarse_mask=self.mask, guidance=guidance
        )
        prompts = positive or prompt.encode(self.clip, "hole"), prompt.encode(self.clip, "")
        return SamplerCustomAdvanced.execute(
            noise=noise or RandomNoise.execute(seed).args[0],
            guider=CFGGuider.execute(model or self.model, *prompts, 3.5).args[0],
            sampler=sampler,
            sigmas=ddpm.schedule(training_sigmas(self.model), steps),
            latent_image=start or empty,
        ).args[0]


def execute(node, **inputs):
    """Run a node with its widgets' defaults for whatever is not given. A node that takes lists may get items."""
    defaults = {
        item.id: item.default for item in node.define_schema().inputs if getattr(item, "default", None) is not None
    }
    values = defaults | inputs
    if not node.define_schema().is_input_list:
        return node.execute(**values).args
    return node.execute(**{name: value if isinstance(value, list) else [value] for name, value in values.items()}).args


def execute_once(node, **inputs):
    """Run a node whose outputs are lists, and which is to give one item in each."""
    return [item for (item,) in execute(node, **inputs)]
