"""Synthesize Defects: a whole method in one node."""

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.model import Checkpoint, Clip, Model, Vae, preferred_preset
from ..core.compositing.check import tally
from ..core.data import memory
from ..core.data.photos import Photo
from ..core.data.sets import DefectSet
from ..core.errors import InputError
from ..core.methods.settings import DRIFT
from ..core.pipeline.job import METHODS, Job, Placement, settings_for
from ..core.pipeline.synthesizer import Synthesizer
from . import sockets

MAX_BATCH_PIXELS = 500_000_000  # 8 GB of images and labels


class SynthesizeDefects(io.ComfyNode):
    """`method` is [O2MAG or DriftRemover](choosing.md); the second learns its good token from the first 8 good photos,
    and saves no token. Every sample keeps three promises:

    1. It has its good photo's size, and is grey if that was grey. Every pixel outside its label is that photo's own.
    2. Its label is 0 or 1, is not empty, and covers a change that is really there.
    3. Up to rounding, it depends only on the inputs, the seed and its index.

    It [places and checks](placing.md) as Generate Dataset does, with the default shape and place. The result is held
    in memory, so `count` times a photo's pixels may not pass 500 million. Generate Dataset writes as it goes.
    """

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
                sockets.object_input(),
                io.Int.Input("count", default=4, min=1, max=4096, tooltip="How many samples to make."),
                sockets.seed_input("The same inputs and seed give the same samples."),
                sockets.steps_input(),
                sockets.ago_steps_input("ago_steps"),
                sockets.focus_input(),
                sockets.method_input(optional=True),
                sockets.token_steps_input("token_steps", optional=True),
                sockets.preset_input("paper", optional=True),
                sockets.check_input(optional=True),
                io.Mask.Input(
                    "allowed", optional=True, tooltip="Where defects may go, on every good photo or on each."
                ),
                io.Mask.Input("target_masks", optional=True, tooltip="Exactly where they go. These are used in turn."),
            ],
            outputs=[
                io.Image.Output(display_name="images", tooltip="Full-size photos, each with a new defect."),
                io.Mask.Output(display_name="labels", tooltip="1 where the photo was changed, and 0 elsewhere."),
                io.String.Output(display_name="report", tooltip="How many tries were rejected, and why."),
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
        preset: str = "paper",
        check_labels: bool = True,
        allowed: Tensor | None = None,
        target_masks: Tensor | None = None,
    ) -> io.NodeOutput:
        height, width, channels = good_photos.shape[1:]
        if count * height * width > MAX_BATCH_PIXELS:
            raise InputError(
                f"{count} photos of {width} x {height} are too many to hold in memory. Ask for "
                f"{MAX_BATCH_PIXELS // (height * width)} or fewer, or write them to disk with Generate Dataset."
            )
        reference = sockets.one_image(defect_photo, "defect_photo")
        mask = sockets.one_mask(defect_mask, "defect_mask", reference)
        targets = [] if target_masks is None else sockets.masks_for(target_masks, "target_masks", good_photos[0])
        inputs = DefectSet(
            {defect: memory.real_defects([reference], [mask], Photo.exact)},
            sockets.within(memory.good_photos(good_photos, Photo.exact), allowed),
            memory.mask_files(targets, "target mask"),
        )
        settings = settings_for(method, steps, ago_steps, token_steps, preset, preferred_preset(model))
        job = Job(object, seed, focus, settings, Placement("masks") if targets else Placement(), check=check_labels)
        synthesizer = Synthesizer(Checkpoint(model, clip, vae), inputs, job)
        images, labels = torch.empty(count, height, width, channels), torch.empty(count, height, width)
        for made in synthesizer.samples([(defect, index) for index in range(count)]):
            images[made.index], labels[made.index] = made.photo.pixels(), made.label
        return io.NodeOutput(images, labels, tally(synthesizer.rejected))
