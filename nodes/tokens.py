"""Learn Defect Token."""

from comfy_api.latest import io, ui
from torch import Tensor

from ..errors import InputError
from ..host import embeddings, prompt, tokens
from ..host.model import Clip, Model, Vae
from ..host.progress import Progress
from ..methods.settings import DRIFT, TokenSettings
from ..synthesis import views
from ..synthesis.job import DEFAULT_OBJECT
from ..synthesis.pictures import loss_plot
from ..synthesis.reference import Reference
from . import sockets


class LearnDefectToken(io.ComfyNode):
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
                    tooltip=f"Good parts at the same scale, for the good token. Up to {views.GOOD_PHOTOS} are used.",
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
        thing = object.strip() or DEFAULT_OBJECT
        embeddings.require_name(name)
        for word in (defect, thing):
            prompt.word_vectors(clip, word)
        photos = defect_photos.float().cpu()
        if len(masks := sockets.masks_for(defect_masks, "defect_masks", photos[0])) != len(photos):
            raise InputError(f"There are {len(photos)} defect photos and {len(masks)} masks. Give each photo its own.")
        references = [Reference(model, vae, *pair, focus=focus) for pair in zip(photos, masks, strict=True)]
        settings = TokenSettings(steps=steps, rate=learning_rate, vectors=vectors)
        count = views.view_count(settings)
        lessons = {name: (defect, views.defect_views(vae, references, count, seed))}
        if good_photos is not None:
            good = (photo.float().cpu() for photo in good_photos)
            lessons[name + embeddings.GOOD] = thing, views.good_views(vae, references[0], good, count, seed)

        progress, curves = Progress(model, steps * len(lessons)), {}
        for stem, (word, canvas) in lessons.items():
            learned, losses = tokens.learn(model, clip, canvas, word, settings=settings, seed=seed, progress=progress)
            curves[embeddings.store(learned, stem)] = losses
        plot = loss_plot(curves)[None]
        return io.NodeOutput(*[*curves, thing][:2], plot, ui=ui.PreviewImage(plot))
