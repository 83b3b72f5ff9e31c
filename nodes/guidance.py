"""AAR and APO, and the sampler that runs them."""

from collections.abc import Sequence
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.comfy import sampling
from ..core.comfy.inpainting import MaskedLatents
from ..core.comfy.model import Clip, Vae
from ..core.comfy.prompt import Phrase
from ..core.data.photos import rgb
from ..core.diffusion.cells import latent_region
from ..core.errors import InputError
from ..core.methods.driftremover import guidance as host_guidance
from ..core.methods.driftremover.guidance import Guide
from ..core.methods.settings import DRIFT, DescentConfig
from ..core.pipeline.job import DEFAULT_OBJECT, object_word
from . import sockets


def _descent_inputs(default: DescentConfig) -> list[io.Input]:
    """The widgets are named as `DescentConfig`'s fields."""
    return [
        sockets.fraction_input("start", default.start, "Where it begins; 0.7 is timestep 300."),
        sockets.fraction_input("end", default.end, "Where it ends; 0.4 is timestep 600."),
        io.Int.Input("repeats", default=default.repeats, min=1, max=50, tooltip="The most moves before one step."),
        io.Float.Input(
            "threshold",
            default=default.threshold,
            min=0.0,
            max=100.0,
            step=0.001,
            tooltip="The moves stop once the energy is under this.",
        ),
        io.Float.Input(
            "strength", default=default.strength, min=0.0, max=100.0, step=0.05, tooltip="Scales each move. 0 is off."
        ),
    ]


def _guidance_output() -> io.Output:
    return sockets.GuidanceSocket.Output(display_name="guidance", tooltip="For a Flawsmith sampler, or the next guide.")


class AttentionRefinement(io.ComfyNode):
    """Chain AAR and APO through `guidance`, in any order and number, into either Flawsmith sampler. A stock sampler
    cannot run them, because a model patch cannot move its latent. AAR's passes see LoRAs, but not ControlNets or
    other patches.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithAttentionRefinement",
            display_name="Attention Refinement (AAR)",
            category="Flawsmith/DriftRemover",
            description="In the early steps, gathers the defect token's attention on the part, inside the coarse mask.",
            inputs=[
                sockets.clip_input(),
                io.String.Input("defect", default="crack", tooltip="The defect's token or word, alone."),
                io.String.Input("good", default=DEFAULT_OBJECT, tooltip="The good part's token or word, alone."),
                *_descent_inputs(DRIFT.aar),
                io.Int.Input(
                    "level",
                    default=round(255 * DRIFT.level),
                    min=0,
                    max=255,
                    tooltip="The refined mask is where both attention maps, scaled to 255, pass this.",
                ),
                sockets.guidance_input(),
            ],
            outputs=[_guidance_output()],
        )

    @classmethod
    def execute(
        cls, *, clip: Clip, defect: str, good: str, level: int, guidance: Sequence[Guide] = (), **descent: Any
    ) -> io.NodeOutput:
        phrases = (Phrase.of(clip, word, word) for word in (defect, object_word(good)))
        guide = host_guidance.AttentionRefinement(DescentConfig(**descent), next(phrases), next(phrases), level / 255)
        return io.NodeOutput(host_guidance.stacked(guidance, guide))


class PatternOptimization(io.ComfyNode):
    """It needs no UNet pass, and works in either Flawsmith sampler."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithPatternOptimization",
            display_name="Pattern Optimization (APO)",
            category="Flawsmith/DriftRemover",
            description="In the late steps, moves the masked region's patch statistics towards the real defects'.",
            inputs=[
                io.Latent.Input("real", tooltip="One or more real defects' windows, from VAE Encode."),
                io.Mask.Input(
                    "real_masks",
                    tooltip="Their regions: boxes if the sampler's mask is a box, and outlines if it is an outline.",
                ),
                *_descent_inputs(DRIFT.apo),
                sockets.guidance_input(),
            ],
            outputs=[_guidance_output()],
        )

    @classmethod
    def execute(
        cls, *, real: dict[str, Any], real_masks: Tensor, guidance: Sequence[Guide] = (), **descent: Any
    ) -> io.NodeOutput:
        latents, masks = real["samples"].float().cpu(), sockets.masks_for(real_masks, "real_masks")
        if len(masks) != len(latents):
            raise InputError(f"There are {len(latents)} real latents and {len(masks)} masks. Give each its own.")
        cells = torch.stack([latent_region(mask, latents.shape[2:]).cells for mask in masks])
        guide = host_guidance.PatternOptimization(DescentConfig(**descent), latents, cells)
        return io.NodeOutput(host_guidance.stacked(guidance, guide))


class GuidedSampler(io.ComfyNode):
    """It takes any sigmas. It gives an inpainting model the mask and the blanked picture itself, as every latent cell
    that the mask touches, so a 1 px line survives and InpaintModelConditioning is not needed.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithGuidedSampler",
            display_name="Guided Sampler (Fill Mask)",
            category="Flawsmith/DriftRemover",
            description="Ancestral sampling in a coarse mask, for SamplerCustomAdvanced. Inpainting models work too.",
            inputs=[
                sockets.vae_input(),
                io.Image.Input("image", tooltip="The good photo's window."),
                io.Mask.Input("coarse_mask", tooltip="A rough box, or any shape, on that image."),
                sockets.guidance_input(),
            ],
            outputs=[
                io.Sampler.Output(tooltip="Use it with RandomNoise. The paper's sigmas are 20 steps of ddim_uniform."),
                io.Latent.Output(display_name="start_latent", tooltip="An empty latent of the image's size."),
            ],
        )

    @classmethod
    def execute(cls, vae: Vae, image: Tensor, coarse_mask: Tensor, guidance: Sequence[Guide] = ()) -> io.NodeOutput:
        pixels = rgb(sockets.one_image(image, "image"))
        canvas = MaskedLatents.encode(vae, pixels[None], sockets.one_mask(coarse_mask, "coarse_mask", pixels)[None])
        return io.NodeOutput(sampling.guided_sampler(canvas, guidance), {"samples": torch.zeros_like(canvas.latents)})
