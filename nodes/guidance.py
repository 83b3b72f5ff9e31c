"""AAR and APO, and the sampler that runs them."""

from collections.abc import Sequence
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.guides import Guide
from ..core.comfy.inpainting import MaskedLatents
from ..core.comfy.model import Clip, Vae
from ..core.comfy.prompt import Phrase
from ..core.data.photos import rgb
from ..core.diffusion.cells import latent_cells
from ..core.errors import InputError
from ..core.methods.driftremover import guidance as guides
from ..core.methods.driftremover.config import DriftRemoverConfig
from ..core.methods.driftremover.sampler import guided_sampler
from ..core.pipeline.job import JobSettings
from . import graph_checks, sockets, widgets

_PAPER = DriftRemoverConfig()
_WHITE = 255  # the paper gives AAR's threshold as a grey level, and so does its widget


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
                widgets.defect_word("The defect's token or word, alone."),
                widgets.widget(JobSettings(), "object", name="good", help="The good part's token or word, alone."),
                *widgets.all_widgets(_PAPER.aar),
                widgets.widget(
                    _PAPER,
                    "level",
                    default=round(_WHITE * _PAPER.mask_threshold),
                    minimum=0,
                    maximum=_WHITE,
                    help="The refined mask is where both attention maps, scaled to 255, pass this.",
                ),
                sockets.guidance_input(),
            ],
            outputs=[_guidance_output()],
        )

    @classmethod
    def execute(
        cls, *, clip: Clip, defect: str, good: str, level: int, guidance: Sequence[Guide] = (), **descent: Any
    ) -> io.NodeOutput:
        good = JobSettings().changed(object=good).object
        guide = guides.AttentionRefinement(
            descent=_PAPER.aar.changed(**descent),
            defect=Phrase.of(clip, defect, defect),
            good=Phrase.of(clip, good, good),
            mask_threshold=_PAPER.changed(level=level / _WHITE).mask_threshold,
        )
        return io.NodeOutput((*guidance, guide))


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
                *widgets.all_widgets(_PAPER.apo),
                sockets.guidance_input(),
            ],
            outputs=[_guidance_output()],
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(
        cls, *, real: dict[str, Any], real_masks: Tensor, guidance: Sequence[Guide] = (), **descent: Any
    ) -> io.NodeOutput:
        graph_checks.require_window_mask(cls, "real_masks")
        latents = real["samples"].float().cpu()
        masks = sockets.masks_for(real_masks, "real_masks")
        if len(masks) != len(latents):
            raise InputError(f"There are {len(latents)} real latents and {len(masks)} masks. Give each its own.")
        cells = torch.stack([latent_cells(mask, latents.shape[2:]) for mask in masks])
        guide = guides.PatternOptimization.of(_PAPER.apo.changed(**descent), latents, cells)
        return io.NodeOutput((*guidance, guide))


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
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(cls, vae: Vae, image: Tensor, coarse_mask: Tensor, guidance: Sequence[Guide] = ()) -> io.NodeOutput:
        pixels = rgb(sockets.one_image(image, "image"))
        graph_checks.require_window_mask(cls, "coarse_mask")
        good = MaskedLatents.encode(vae, pixels[None], sockets.one_mask(coarse_mask, "coarse_mask", pixels)[None])
        return io.NodeOutput(guided_sampler(good, guidance), {"samples": torch.zeros_like(good.latents)})
