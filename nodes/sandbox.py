"""What lets anyone try the pack with no download: the sandbox model and the sample photos."""

import torch
from comfy_api.latest import io

from ..core.comfy import sandbox
from ..core.data import samples


class SandboxLoader(io.ComfyNode):
    """Load Model gives [the same model](sandbox.md), and the editor's menus offer only that node."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithSandboxLoader",
            display_name="Load Sandbox Model",
            category="Flawsmith/Sandbox",
            description="A small model that runs every node on a CPU. It says nothing about SD 1.5's image quality.",
            inputs=[
                io.Boolean.Input(
                    "inpainting", default=False, tooltip="The 9-channel form: on for DriftRemover, off for O2MAG."
                )
            ],
            outputs=[
                io.Model.Output(tooltip="SD 1.5's 16 attention layers, for 128 px windows."),
                io.Clip.Output(tooltip="Knows a few dozen words for materials and defects."),
                io.Vae.Output(tooltip="4 x 4 pixels to a latent cell."),
            ],
            is_deprecated=True,
        )

    @classmethod
    def execute(cls, inpainting: bool) -> io.NodeOutput:
        return io.NodeOutput(*sandbox.load(inpainting=inpainting))


class SamplePhotos(io.ComfyNode):
    """Load Defect Set gives the same pictures when its folder is left empty."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithSamplePhotos",
            display_name="Sample Photos",
            category="Flawsmith/Sandbox",
            description="Drawn pictures of a steel washer: one with rust, its mask, and some good ones.",
            inputs=[],
            outputs=[
                io.Image.Output(display_name="defect_photo", tooltip="A washer with rust."),
                io.Mask.Output(display_name="defect_mask", tooltip="The rust."),
                io.Image.Output(display_name="good_photos", tooltip="A batch of good washers."),
            ],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        inputs = samples.sample_set()
        defect, mask = inputs.defects[samples.NAME][0].read()
        good = torch.stack([photo.read().pixels() for photo in inputs.good])
        return io.NodeOutput(defect.pixels()[None], mask[None].float(), good)
