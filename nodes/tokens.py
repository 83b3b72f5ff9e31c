"""Learn Defect Token."""

from comfy_api.latest import io, ui
from torch import Tensor

from ..core.comfy import embeddings
from ..core.comfy.model import Checkpoint, Clip, Model, Vae
from ..core.comfy.progress import Progress
from ..core.data import memory
from ..core.data.photos import Photo
from ..core.data.sets import DefectSet
from ..core.methods.driftremover.token_learning import GOOD_PHOTOS, Lessons
from ..core.methods.pictures import loss_plot
from ..core.methods.settings import DRIFT, DriftRemoverConfig, TextualInversionConfig
from ..core.pipeline.job import DEFAULT_OBJECT, Job
from . import sockets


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
                io.String.Input("object", default=DEFAULT_OBJECT, tooltip="The word that the good token starts from."),
                io.String.Input(
                    "name",
                    default="my_defect",
                    tooltip="Saved as NAME and NAME_good. A name that is taken gets a number: nothing is replaced.",
                ),
                sockets.token_steps_input("steps", least=1),
                io.Float.Input(
                    "learning_rate",
                    default=DRIFT.tokens.rate,
                    min=0.0,
                    max=1.0,
                    step=1e-5,
                    tooltip=f"AdamW's step size, which is multiplied by the batch size of {DRIFT.tokens.batch}.",
                ),
                io.Int.Input(
                    "vectors",
                    default=DRIFT.tokens.vectors,
                    min=1,
                    max=16,
                    tooltip="Places that a token takes in a prompt.",
                ),
                sockets.seed_input("Chooses each step's pictures, timesteps and noise."),
                sockets.focus_input(),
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
        real = memory.real_defects(
            defect_photos, sockets.mask_each(defect_masks, "defect_masks", defect_photos, shared=False), Photo.exact
        )
        inputs = DefectSet({defect: real}, [] if good_photos is None else memory.good_photos(good_photos, Photo.exact))
        settings = DriftRemoverConfig(tokens=TextualInversionConfig(steps=steps, rate=learning_rate, vectors=vectors))
        job, progress = Job(object, focus=focus, settings=settings), Progress(model, steps * (1 + bool(inputs.good)))
        lessons = Lessons(Checkpoint(model, clip, vae), inputs, defect, job, seed, progress)
        wanted = {name: lessons.learn_defect} | ({name + embeddings.GOOD: lessons.learn_good} if inputs.good else {})
        curves = {}
        for stem, learn in wanted.items():
            token = learn()
            curves[embeddings.store(clip, token.vectors, stem)] = token.losses.tolist()
        plot = loss_plot(curves)[None]
        return io.NodeOutput(*[*curves, job.thing][:2], plot, ui=ui.PreviewImage(plot))
