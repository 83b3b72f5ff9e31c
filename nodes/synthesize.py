"""Synthesize Defects: a whole method in one node."""

import torch
from comfy_api.latest import io
from torch import Tensor

from ..errors import InputError
from ..host.model import Checkpoint, Clip, Model, Vae
from ..methods.settings import DEFAULT, DRIFT, MAX_STEPS
from ..synthesis.job import DEFAULT_OBJECT, METHODS, Job, settings_for
from ..synthesis.synthesizer import Synthesizer
from . import sockets

MAX_BATCH_PIXELS = 500_000_000  # 8 GB of images and labels


class SynthesizeDefects(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithSynthesizeDefects",
            display_name="Synthesize Defects",
            category="Flawsmith",
            description="Draws one real defect onto photos of good parts, and labels every changed pixel.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                sockets.vae_input(),
                io.Image.Input("defect_photo", tooltip="One photo of a real defect."),
                io.Mask.Input("defect_mask", tooltip="The defect on that photo. For driftremover a box will do."),
                io.Image.Input(
                    "good_photos", tooltip="Good parts, taken at the defect photo's scale. They are used in turn."
                ),
                io.String.Input("defect", default="crack", tooltip="A word or two for the defect."),
                io.String.Input("object", default=DEFAULT_OBJECT, tooltip="A word or two for the part."),
                io.Int.Input("count", default=4, min=1, max=4096, tooltip="How many samples to make."),
                sockets.seed_input("The same inputs and seed give the same samples."),
                io.Int.Input(
                    "steps",
                    default=0,
                    min=0,
                    max=MAX_STEPS,
                    tooltip=f"Sampling steps. 0 means {DEFAULT.steps} for o2mag and {DRIFT.steps} for driftremover.",
                ),
                sockets.ago_steps_input("ago_steps"),
                sockets.focus_input(),
                io.Combo.Input(
                    "method",
                    options=list(METHODS),
                    default=METHODS[0],
                    optional=True,
                    tooltip="o2mag redraws the defect's own shape. driftremover lets the model choose one in a box.",
                ),
                sockets.token_steps_input("token_steps", optional=True),
            ],
            outputs=[
                io.Image.Output(display_name="images", tooltip="Full-size photos, each with a new defect."),
                io.Mask.Output(display_name="labels", tooltip="1 where the photo was changed, and 0 elsewhere."),
            ],
        )

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        clip: Clip,
        vae: Vae,
        defect_photo: Tensor,
        defect_mask: Tensor,
        good_photos: Tensor,
        defect: str,
        object: str,
        count: int,
        seed: int,
        steps: int,
        ago_steps: int,
        focus: bool,
        method: str = METHODS[0],
        token_steps: int = DRIFT.tokens.steps,
    ) -> io.NodeOutput:
        height, width, channels = good_photos.shape[1:]
        if count * height * width > MAX_BATCH_PIXELS:
            raise InputError(
                f"{count} photos of {width} x {height} are too many to hold in memory. Ask for "
                f"{MAX_BATCH_PIXELS // (height * width)} or fewer, or write them to disk with the flawsmith command."
            )
        reference = sockets.one_image(defect_photo, "defect_photo")
        mask = sockets.one_mask(defect_mask, "defect_mask", reference)
        job = Job(defect, object, seed, focus, settings_for(method, steps, ago_steps, token_steps))
        good = (photo.float().cpu() for photo in good_photos)
        synthesizer = Synthesizer(Checkpoint(model, clip, vae), reference, mask, good, job, count)
        images, labels = torch.empty(count, height, width, channels), torch.empty(count, height, width)
        for index in range(count):
            images[index], labels[index] = synthesizer.sample(
                index, good_photos[index % len(good_photos)].float().cpu()
            )
        return io.NodeOutput(images, labels)
