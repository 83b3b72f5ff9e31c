"""Mask to Box, Focus on Defect and Paste Back."""

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.model import Model, Vae, cell_side, window_side
from ..core.comfy.sampling import through_vae
from ..core.compositing.blend import paste_back
from ..core.compositing.check import refine_mask
from ..core.compositing.focus import Window, resize, window_for, zoom_for
from ..core.data.masks import bounding_box
from ..core.data.photos import rgb
from ..core.errors import InputError
from . import sockets


class MaskToBox(io.ComfyNode):
    """Put it before Focus on Defect, for the real defect and the target alike."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithMaskToBox",
            display_name="Mask to Box",
            category="Flawsmith/Preparing",
            description="The box round each mask: a scribble becomes a coarse mask for DriftRemover.",
            inputs=[io.Mask.Input("mask", tooltip="Any shape.")],
            outputs=[io.Mask.Output(display_name="box", tooltip="The smallest upright box that holds it.")],
        )

    @classmethod
    def execute(cls, mask: Tensor) -> io.NodeOutput:
        return io.NodeOutput(torch.stack([bounding_box(one) for one in sockets.masks_for(mask, "mask")]).float())


class FocusOnDefect(io.ComfyNode):
    """The zoom makes the defect fill 8% of a square window. It is lowered until the defect fits at any turn, and never
    goes past one latent cell for each photo pixel. With `focus` off, the whole frame is scaled to the model's area
    and keeps its shape.

    Windows snap to a grid of a quarter of their side, so nearby masks share one. A target mask wider than the window
    is an error: set `zoom` lower on the defect photo's node. Synthesize Defects and Generate Dataset zoom out for
    such a mask themselves.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithFocusOnDefect",
            display_name="Focus on Defect",
            category="Flawsmith/Preparing",
            description="Cuts a model-sized window round a mask, zoomed so that the defect covers enough latent cells.",
            inputs=[
                sockets.model_input(),
                sockets.vae_input(),
                io.Image.Input("photo", tooltip="A full-size photo."),
                io.Mask.Input("mask", tooltip="The defect on that photo, or where one is to go."),
                sockets.focus_input(),
                io.Float.Input(
                    "zoom",
                    default=0.0,
                    min=0.0,
                    max=16.0,
                    step=0.05,
                    tooltip="Window pixels per photo pixel. 0 chooses it.",
                ),
                sockets.WindowSocket.Input(
                    "match",
                    optional=True,
                    tooltip="For the good photo, connect the defect photo's window: its focus and zoom are then used.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="image", tooltip="The window, for VAE Encode."),
                io.Mask.Output(display_name="mask", tooltip="The mask in the window."),
                sockets.WindowSocket.Output(display_name="window", tooltip="Where the window lies, for Paste Back."),
            ],
        )

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        vae: Vae,
        photo: Tensor,
        mask: Tensor,
        focus: bool,
        zoom: float,
        match: Window | None = None,
    ) -> io.NodeOutput:
        pixels = sockets.one_image(photo, "photo")
        mask = sockets.one_mask(mask, "mask", pixels)
        chosen = (
            match.zoom if match else zoom_for(mask, window_side(model, vae), cell_side(vae), focus=focus, factor=zoom)
        )
        window = window_for(mask, chosen)
        return io.NodeOutput(window.crop(pixels)[None], window.crop_mask(mask)[None].float(), window)


class PasteBack(io.ComfyNode):
    """It adds to the photo the difference between the generated window and the same window after the VAE alone, less
    any colour shift round the mask. So the VAE's error never reaches the photo, and fine texture stays under a faint
    defect. The change fades in from the mask's edge over at most 6 px, and the label is [what visibly
    changed](placing.md#checking-labels).

    A line finer than the model can draw comes out as a wide, pale band. Synthesize Defects and Generate Dataset
    gather that band's change back into the mask, up to the real defect's contrast.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithPasteBack",
            display_name="Paste Back",
            category="Flawsmith/Preparing",
            description="Puts a generated window into the full-size photo, and labels the pixels that changed.",
            inputs=[
                io.Image.Input("photo", tooltip="The full-size photo that Focus on Defect was given."),
                io.Mask.Input("mask", tooltip="The full-size mask that Focus on Defect was given."),
                sockets.WindowSocket.Input("window", tooltip="From that Focus on Defect."),
                io.Image.Input("generated", tooltip="The generated window, from VAE Decode."),
                io.Vae.Input(
                    "vae", optional=True, tooltip="Connect it, so that the VAE's own error is not taken for a defect."
                ),
                io.Mask.Input(
                    "label",
                    optional=True,
                    tooltip="A label in the window, as from Attention to Mask. Only it is pasted.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="image", tooltip="The photo with the defect."),
                io.Mask.Output(
                    display_name="label", tooltip="What changed within the mask. Empty if no defect appeared."
                ),
            ],
        )

    @classmethod
    def execute(
        cls,
        photo: Tensor,
        mask: Tensor,
        window: Window,
        generated: Tensor,
        vae: Vae | None = None,
        label: Tensor | None = None,
    ) -> io.NodeOutput:
        pixels, drawn = sockets.one_image(photo, "photo"), rgb(sockets.one_image(generated, "generated"))
        if pixels.shape[:2] != window.photo_size:
            raise InputError(
                f"The photo is {pixels.shape[1]} x {pixels.shape[0]}, but the window was cut from one of "
                f"{window.photo_size[1]} x {window.photo_size[0]}. Connect the photo that Focus on Defect was given."
            )
        untouched = window.crop(pixels) if vae is None else through_vae(vae, window.crop(pixels))
        mask = sockets.one_mask(mask, "mask", pixels)
        if label is not None:
            mask = mask & window.uncrop_mask(sockets.one_mask(label, "label", drawn, may_be_empty=True))
        sample = refine_mask(pixels, paste_back(pixels, mask, window, resize(drawn, window.zoom.size), untouched), mask)
        return io.NodeOutput(sample.pixels[None], sample.label[None].float())
