"""The nodes that read attention: as a label, or as a picture."""

from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.comfy import capture
from ..core.comfy.model import Checkpoint, Clip, Model, Vae
from ..core.comfy.prompt import Phrase
from ..core.diffusion.maps import PAPER_FACTORS
from ..core.methods.attention_pictures import attention_pictures
from ..core.methods.driftremover.label import attention_labels
from ..core.settings import FRACTION_HELP
from . import graph_checks, sockets

RESOLUTIONS = {
    "1/2 and 1/4": PAPER_FACTORS,
    "1, 1/2 and 1/4": (1, 2, 4),
    "1": (1,),
    "1/2": (2,),
    "1/4": (4,),
    "1/8": (8,),
    "all": (1, 2, 4, 8),
}


def _at_input(default: float, tooltip: str) -> io.Input:
    return io.Float.Input("at", default=default, min=0.0, max=1.0, step=0.01, tooltip=f"{tooltip} {FRACTION_HELP}")


def _phrase_inputs(prompt_tooltip: str) -> list[io.Input]:
    return [
        io.String.Input("prompt", default="a photo of a part with a crack", multiline=True, tooltip=prompt_tooltip),
        io.String.Input("word", default="crack", tooltip="The word, words or embedding:name in that prompt to read."),
    ]


class CaptureAttention(io.ComfyNode):
    """It keeps one step's maps with the latent that the sampler returns, so cached and re-queued results keep their
    own. The sampler must have one positive prompt, of the same text; an AGO-optimised one counts. DAE's boost is not
    in the maps.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithCaptureAttention",
            display_name="Capture Attention",
            category="Flawsmith/Attention",
            description="Makes any sampler keep one word's attention with its result. Stack one for each word.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                *_phrase_inputs("The text of the sampler's positive prompt."),
                _at_input(1.0, "The last step up to this point is kept."),
            ],
            outputs=[
                io.Model.Output(tooltip="For the sampler. The image that it makes is unchanged."),
                io.Conditioning.Output(display_name="positive", tooltip="The prompt, as CLIP Text Encode gives it."),
            ],
        )

    @classmethod
    def execute(cls, model: Model, clip: Clip, prompt: str, word: str, at: float) -> io.NodeOutput:
        phrase = Phrase.of(clip, prompt, word)
        return io.NodeOutput(capture.patch(model, phrase, word.strip(), at), phrase.conditioning)


class AttentionToMask(io.ComfyNode):
    """A node between the sampler and this one drops the maps.

    It fills holes, and drops specks, of under two cells of the finest layer read. A larger hole stays, and so does a
    speck that is a quarter of the largest piece or more. Any map that is not flat has a peak, even if no defect was
    drawn, so pass the label through Paste Back, which keeps only what changed.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithAttentionToMask",
            display_name="Attention to Mask",
            category="Flawsmith/Attention",
            description="Cuts a captured word's attention into a label, with no pinholes or specks.",
            inputs=[
                io.Latent.Input("latent", tooltip="Straight from a sampler whose model came from Capture Attention."),
                io.Combo.Input(
                    "resolutions",
                    options=list(RESOLUTIONS),
                    default=next(iter(RESOLUTIONS)),
                    tooltip="The layers to average, by their share of the latent's side.",
                ),
                io.Float.Input(
                    "threshold",
                    default=0.0,
                    min=0.0,
                    max=1.0,
                    step=0.01,
                    tooltip="Where the soft map is cut. 0 chooses it by Otsu's method.",
                ),
                io.String.Input("word", default="", tooltip="Which word, if several were captured."),
                io.Mask.Input("coarse_mask", optional=True, tooltip="On the sampled window. The label stays inside."),
            ],
            outputs=[
                io.Mask.Output(display_name="label", tooltip="0 or 1. Empty if the word pointed nowhere."),
                io.Mask.Output(display_name="soft_map", tooltip="The attention, scaled from 0 to 1."),
            ],
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(
        cls, latent: dict[str, Any], resolutions: str, threshold: float, word: str, coarse_mask: Tensor | None = None
    ) -> io.NodeOutput:
        samples = latent["samples"]
        captured = capture.captured(samples, word.strip())
        coarse = None if coarse_mask is None else graph_checks.window_mask(cls, coarse_mask, "coarse_mask")
        is_larger = coarse is not None and min(coarse.shape) // captured.cell > min(samples.shape[2:])
        if is_larger and graph_checks.zooms(graph_checks.wiring(cls)[0]):
            raise graph_checks.full_size_error("coarse_mask")
        labels, soft = attention_labels(
            captured,
            samples.shape[2:],
            coarse,
            factors=RESOLUTIONS[resolutions],
            threshold=threshold,
        )
        return io.NodeOutput(labels.float(), soft)


class ViewAttention(io.ComfyNode):
    """It needs no sampler. It noises each image, whole and scaled to the model's area, and runs the model on it."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithViewAttention",
            display_name="View Attention",
            category="Flawsmith/Attention",
            description="Shows where the model sees a word in any image, and which places it takes to be alike.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                sockets.vae_input(),
                io.Image.Input("images", tooltip="Real or generated. A small defect shows best in a focused window."),
                *_phrase_inputs("What the images show."),
                _at_input(0.8, "How much noise is added first."),
                io.Int.Input(
                    "layer", default=11, min=0, max=127, tooltip="The self-attention layer. SD 1.5 has layers 0 to 15."
                ),
            ],
            outputs=[
                io.Image.Output(display_name="heat_map", tooltip="The word's attention, over the image."),
                io.Image.Output(
                    display_name="self_attention", tooltip="Three principal components as red, green and blue."
                ),
            ],
        )

    @classmethod
    def execute(
        cls, *, model: Model, clip: Clip, vae: Vae, images: Tensor, prompt: str, word: str, at: float, layer: int
    ) -> io.NodeOutput:
        checkpoint = Checkpoint(model, clip, vae)
        phrase = Phrase.of(clip, prompt, word)
        pictures = [attention_pictures(checkpoint, image.float().cpu(), phrase, layer, at) for image in images]
        heat_maps, components = zip(*pictures, strict=True)
        return io.NodeOutput(torch.stack(heat_maps), torch.stack(components))
