"""Compare Methods."""

from typing import Any

from comfy_api.latest import io, ui
from torch import Tensor

from ..core.comfy.model import Checkpoint, Clip, Model, Vae
from ..core.data.manifest import SampleRange
from ..core.errors import InputError
from ..core.methods import METHODS
from ..core.methods.interface import AUTO
from ..core.pipeline.job import JobSettings
from . import method_choice, sockets, synthesize, widgets


class CompareMethods(io.ComfyNode):
    """Each method runs as it does in Synthesize Defects, and [Choosing a method](choosing.md) describes them. The nodes
    after this one run once for each method. A method that can make no sample is left out, and the node says why.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithCompareMethods",
            display_name="Compare Methods",
            category="Flawsmith/Experimenting",
            description="Draws the same real defect in the same place by each method, for Labelled Grid.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                sockets.vae_input(),
                *synthesize.photo_inputs(),
                io.Mask.Input("target_masks", tooltip="Where the defect goes. Each separate spot gets its own."),
                widgets.defect_word(),
                widgets.object_word(),
                widgets.widget(SampleRange(), "count", default=2, maximum=16, help="How many samples by each method."),
                widgets.seed(),
                method_choice.preset_widget(),
                *(method_choice.step_count_widget(name) for name in ("steps", "ago_steps", "token_steps")),
            ],
            outputs=[
                io.Image.Output(display_name="images", is_output_list=True, tooltip="A batch for each method."),
                io.Mask.Output(display_name="labels", is_output_list=True, tooltip="Their labels."),
                io.String.Output(display_name="methods", is_output_list=True, tooltip="For Labelled Grid's labels."),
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
        target_masks: Tensor,
        defect: str,
        object: str,
        count: int,
        seed: int,
        preset: str,
        **step_counts: Any,
    ) -> io.NodeOutput:
        checkpoint = Checkpoint(model, clip, vae)
        photos = synthesize.Photos(defect, defect_photo, defect_mask, good_photos, target_masks)
        settings = JobSettings().changed(object=object, seed=seed)
        made = {}
        lines = []
        for name, kind in METHODS.items():
            own_preset = preset if preset in kind.presets else AUTO
            method = method_choice.chosen_method(checkpoint, method=name, preset=own_preset, **step_counts)
            try:
                made[kind.title] = photos.drawn(method, settings, checkpoint, count)
                lines.append(f"{method_choice.described(method, checkpoint)} {made[kind.title].report}")
            except InputError as error:
                lines.append(f"{kind.title} is left out: {error}")
        if not made:
            raise InputError("\n".join(lines))
        images = [one.images for one in made.values()]
        labels = [one.labels for one in made.values()]
        return io.NodeOutput(images, labels, list(made), ui=ui.PreviewText("\n".join(lines)))
