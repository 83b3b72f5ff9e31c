"""Synthesize Defects: a whole method in one node."""

from typing import Any, NamedTuple

import torch
from comfy_api.latest import io, ui
from torch import Tensor

from ..core.comfy.model import Checkpoint, Clip, Model, Vae
from ..core.comfy.progress import end_on, in_editor
from ..core.compositing import check
from ..core.compositing.strength import Strength
from ..core.data import memory
from ..core.data.manifest import SampleRange
from ..core.data.photos import Photo
from ..core.data.sets import DefectSet
from ..core.errors import InputError
from ..core.methods.interface import Method
from ..core.pipeline.job import Job, JobSettings
from ..core.pipeline.pipeline import Pipeline, sample_ids
from ..core.pipeline.tally import Tally
from . import method_choice, origins, sockets, widgets

MAX_BATCH_PIXELS = 500_000_000  # 8 GB of images and labels


class Drawn(NamedTuple):
    images: Tensor
    labels: Tensor
    report: str


class Photos:
    """What `photo_inputs` and the masks of places were given, checked and ready to be drawn by any method."""

    def __init__(
        self,
        defect: str,
        defect_photo: Tensor,
        defect_mask: Tensor,
        good_photos: Tensor,
        target_masks: Tensor | None,
        allowed: Tensor | None = None,
    ) -> None:
        reference = sockets.one_image(defect_photo, "defect_photo")
        mask = sockets.defect_mask(defect_mask, "defect_mask", reference)
        targets = [] if target_masks is None else sockets.masks_for(target_masks, "target_masks", good_photos[0])
        self._good = good_photos
        self._inputs = DefectSet(
            {defect: memory.real_defects([reference], [mask], Photo.exact)},
            sockets.within(memory.good_photos(good_photos, Photo.exact), allowed),
            memory.mask_files([sockets.as_defect(target, "target_masks") for target in targets], "target mask"),
        )

    def drawn(self, method: Method[Any], settings: JobSettings, checkpoint: Checkpoint | None, count: int) -> Drawn:
        indexes = SampleRange().changed(count=count).indexes()
        height, width, channels = self._good.shape[1:]
        if count * height * width > MAX_BATCH_PIXELS:
            raise InputError(
                f"{count} photos of {width} x {height} are too many to hold in memory. Ask for "
                f"{MAX_BATCH_PIXELS // (height * width)} or fewer, or write them to disk with Generate Dataset."
            )
        if self._inputs.shapes:
            settings = settings.changed(shape="masks")
        job = Job(self._inputs, method, settings, photos_in_turn=True)
        progress = in_editor(checkpoint.model if checkpoint else None)
        pipeline = Pipeline(job, checkpoint, progress)
        images = torch.empty(count, height, width, channels)
        labels = torch.empty(count, height, width)
        good_numbers = [0] * count
        tally = Tally()
        for sample in pipeline.samples(sample_ids(self._inputs.defects, indexes), tally):
            images[sample.index] = sample.photo.pixels()
            labels[sample.index] = sample.label
            good_numbers[sample.index] = sample.good
        end_on(progress, Photo.of(images[0]))
        report = f"{check.tally(tally.rejected)} {tally.findings(settings.check_kind)}"
        return Drawn(origins.drawn_on(images, self._good, good_numbers), labels, report)


def photo_inputs() -> list[io.Input]:
    return [
        io.Image.Input("defect_photo", tooltip="One photo of a real defect."),
        io.Mask.Input("defect_mask", tooltip="The defect on that photo. For driftremover a box will do."),
        io.Image.Input("good_photos", tooltip="Good parts, taken at the defect photo's scale. They are used in turn."),
    ]


class SynthesizeDefects(method_choice.ChoosesMethod):
    """[Choosing a method](choosing.md) compares the methods, and `paste` needs no model. DriftRemover learns its good
    token from the first 8 good photos, and saves no token. Every sample keeps three promises:

    1. It has its good photo's size, and is grey if that was grey. Every pixel outside its label is that photo's own.
    2. Its label is 0 or 1, is not empty, and covers a change that is really there.
    3. Up to rounding, it depends only on the inputs, the seed and its index.

    It [places](placing.md) and [checks](checking.md) as Generate Dataset does by default. The result is held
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
                *method_choice.checkpoint_inputs(),
                *photo_inputs(),
                widgets.defect_word(),
                widgets.object_word(),
                widgets.widget(SampleRange(), "count", default=4, maximum=4096, help="How many samples to make."),
                widgets.seed(varies=True),
                method_choice.step_count_widget("steps"),
                method_choice.step_count_widget("ago_steps"),
                widgets.focus(),
                method_choice.method_widget(optional=True),
                method_choice.step_count_widget("token_steps", optional=True),
                method_choice.preset_widget(optional=True),
                widgets.check_labels(optional=True),
                io.Mask.Input(
                    "allowed", optional=True, tooltip="Where defects may go, on every good photo or on each."
                ),
                io.Mask.Input(
                    "target_masks",
                    optional=True,
                    tooltip="Exactly where they go, with one in each separate spot. Masks are used in turn.",
                ),
                method_choice.settings_input(),
                *widgets.strength(),
            ],
            outputs=[
                io.Image.Output(display_name="images", tooltip="Full-size photos, each with a new defect."),
                io.Mask.Output(display_name="labels", tooltip="1 where the photo was changed, and 0 elsewhere."),
                io.String.Output(
                    display_name="report", tooltip="What drew them, which check ran, and what it rejected."
                ),
            ],
        )

    @classmethod
    def execute(
        cls,
        *,
        defect_photo: Tensor,
        defect_mask: Tensor,
        good_photos: Tensor,
        defect: str,
        object: str,
        count: int,
        seed: int,
        focus: bool,
        check_labels: bool = True,
        min_strength: float = Strength().min_strength,
        max_strength: float = Strength().max_strength,
        allowed: Tensor | None = None,
        target_masks: Tensor | None = None,
        model: Model | None = None,
        clip: Clip | None = None,
        vae: Vae | None = None,
        **choice: Any,
    ) -> io.NodeOutput:
        photos = Photos(defect, defect_photo, defect_mask, good_photos, target_masks, allowed)
        settings = JobSettings().changed(object=object, seed=seed, focus=focus, check=check_labels)
        settings = settings.changed(min_strength=min_strength, max_strength=max_strength)
        checkpoint = sockets.checkpoint(model, clip, vae)
        method = method_choice.chosen_method(checkpoint, **choice)
        drawn = photos.drawn(method, settings, checkpoint, count)
        report = f"{method_choice.described(method, checkpoint, **choice)} {drawn.report}"
        return io.NodeOutput(drawn.images, drawn.labels, report, ui=ui.PreviewText(report))
