"""Learn Defect Token."""

from comfy_api.latest import io, ui
from torch import Tensor

from ..core.comfy import embeddings
from ..core.comfy.model import Checkpoint, Clip, Model, Vae
from ..core.comfy.progress import in_editor
from ..core.data import memory
from ..core.data.photos import Photo
from ..core.data.sets import DefectSet
from ..core.methods.driftremover.config import TextualInversionConfig
from ..core.methods.driftremover.loss_plot import loss_plot
from ..core.methods.driftremover.tokens import GOOD_PHOTOS, TokenPair
from ..core.methods.interface import Setup
from ..core.pipeline.job import JobSettings
from ..core.placement.references import separated
from . import sockets, widgets


class LearnDefectToken(io.ComfyNode):
    """It takes full-size photos and focuses them itself. It saves `NAME.safetensors` and `NAME_good.safetensors` in
    ComfyUI's embeddings folder, each holding one tensor of vectors x width, `emb_params`, or for SDXL two, `clip_l`
    and `clip_g`. A name may get a number, so connect the output rather than typing it. Cancel keeps a token that was
    already finished.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLearnDefectToken",
            display_name="Learn Defect Token",
            category="Flawsmith/DriftRemover",
            description="Learns a word for a defect, and one for the good part, and saves them as embeddings.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                sockets.vae_input(),
                io.Image.Input("defect_photos", tooltip="One or more photos of one type of defect."),
                io.Mask.Input("defect_masks", tooltip="A mask or a box on each defect photo, in the same order."),
                io.String.Input("defect", default="crack", tooltip="The word that the defect's token starts from."),
                widgets.widget(JobSettings(), "object", help="The word that the good token starts from."),
                io.String.Input(
                    "name",
                    default="my_defect",
                    tooltip="Saved as NAME and NAME_good. A name that is taken gets a number: nothing is replaced.",
                ),
                widgets.widget(
                    TextualInversionConfig(), "steps", minimum=1, help="The optimiser steps for each token."
                ),
                widgets.widget(TextualInversionConfig(), "rate", name="learning_rate"),
                widgets.widget(TextualInversionConfig(), "vectors"),
                widgets.seed("Chooses each step's pictures, timesteps and noise."),
                widgets.focus(),
                io.Image.Input(
                    "good_photos",
                    optional=True,
                    tooltip=f"Good parts at the same scale, for the good token. Up to {GOOD_PHOTOS} are used.",
                ),
            ],
            outputs=[
                io.String.Output(display_name="defect_token", tooltip="embedding:NAME, for any prompt."),
                io.String.Output(
                    display_name="good_token", tooltip="embedding:NAME_good or, with no good photos, the object's word."
                ),
                io.Image.Output(display_name="loss_plot", tooltip="The loss at each step."),
            ],
            is_output_node=True,
        )

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        clip: Clip,
        vae: Vae,
        defect_photos: Tensor,
        defect_masks: Tensor,
        defect: str,
        object: str,
        name: str,
        steps: int,
        learning_rate: float,
        vectors: int,
        seed: int,
        focus: bool,
        good_photos: Tensor | None = None,
    ) -> io.NodeOutput:
        embeddings.require_name(name)
        config = TextualInversionConfig().changed(steps=steps, rate=learning_rate, vectors=vectors)
        object = JobSettings().changed(object=object).object
        masks = sockets.mask_each(defect_masks, "defect_masks", defect_photos, shared=False)
        good = [] if good_photos is None else memory.good_photos(good_photos, Photo.exact)
        inputs = DefectSet({defect: memory.real_defects(defect_photos, masks, Photo.exact)}, good)
        progress = in_editor(model, 2 * steps if good else steps)
        tokens = TokenPair(
            Setup(separated(inputs), object, focus, Checkpoint(model, clip, vae), progress), defect, config, seed
        )

        defect_token = embeddings.store(clip, tokens.defect.vectors, name)
        curves = {defect_token: tokens.defect.losses.tolist()}
        good_token = object
        if good:
            good_token = embeddings.store(clip, tokens.good.vectors, name + embeddings.GOOD)
            curves[good_token] = tokens.good.losses.tolist()
        plot = loss_plot(curves)[None]
        return io.NodeOutput(defect_token, good_token, plot, ui=ui.PreviewImage(plot))
