"""Learn Defect Token and Load Defect Token."""

import re
from pathlib import Path

from comfy_api.latest import io, ui
from torch import Tensor

from ..core.comfy import embeddings, saved
from ..core.comfy.checkpoints import inpainting_caution
from ..core.comfy.model import Checkpoint, Clip, Model, Vae
from ..core.comfy.progress import in_editor
from ..core.data import memory
from ..core.data.photos import Photo
from ..core.data.sets import DefectSet
from ..core.errors import InputError
from ..core.methods.driftremover import DriftRemover
from ..core.methods.driftremover.config import TextualInversionConfig
from ..core.methods.driftremover.loss_plot import loss_plot
from ..core.methods.driftremover.tokens import GOOD_PHOTOS, TokenPair
from ..core.methods.interface import AUTO, PAPER, Setup
from ..core.pipeline.job import JobSettings
from ..core.placement.references import separated
from . import results, sockets, widgets

_PAPER = TextualInversionConfig()


class _Written:
    """The files that Learn Defect Token has written since ComfyUI started."""

    def __init__(self) -> None:
        self.files: set[Path] = set()
        self._losses = 0

    def losses(self) -> int:
        """Count those that have since been deleted."""
        lost = {file for file in self.files if not file.exists()}
        self.files -= lost
        self._losses += len(lost)
        return self._losses


_written = _Written()


class LearnDefectToken(io.ComfyNode):
    """It takes full-size photos and focuses them itself. It saves `NAME.safetensors` and `NAME_good.safetensors` in
    ComfyUI's embeddings folder, each holding one tensor of vectors x width, `emb_params`, or for SDXL two, `clip_l`
    and `clip_g`. If the name is taken, both files get the same number, so connect the outputs or use Load Defect Token
    rather than typing a name. A token that was finished before Cancel is not learned again.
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
                widgets.defect_word("The word that the defect's token starts from."),
                widgets.widget(JobSettings(), "object", help="The word that the good token starts from."),
                io.String.Input(
                    "name",
                    default="",
                    tooltip="Saved as NAME and NAME_good. Empty takes the two words. A name that is taken gets a "
                    "number: nothing is replaced.",
                ),
                widgets.widget(
                    _PAPER,
                    "steps",
                    minimum=1,
                    help=f"The optimiser steps for each token. Left at {_PAPER.steps}, it takes the preset's number.",
                ),
                widgets.widget(
                    _PAPER,
                    "rate",
                    name="learning_rate",
                    help=f"{_PAPER.options()['rate'].help} Left at {_PAPER.rate:g}, it takes the preset's rate.",
                ),
                widgets.widget(_PAPER, "vectors"),
                widgets.seed("Chooses each step's pictures, timesteps and noise."),
                widgets.focus(),
                io.Image.Input(
                    "good_photos",
                    optional=True,
                    tooltip=f"Good parts at the same scale, for the good token. Up to {GOOD_PHOTOS} are used.",
                ),
                io.Combo.Input(
                    "preset",
                    options=[AUTO, *DriftRemover.presets],
                    default=AUTO,
                    optional=True,
                    tooltip=f"{PAPER} is the authors' steps, batch and rate, and fast takes a few large steps. "
                    f"{AUTO} is {PAPER}, unless the model's loader names a preset that suits it better.",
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
    def fingerprint_inputs(cls, **_: object) -> int:
        """Run again if a file was deleted. The tokens are cached on disk, so that only writes them."""
        return _written.losses()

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
        preset: str = AUTO,
    ) -> io.NodeOutput:
        checkpoint = Checkpoint(model, clip, vae)
        # A widget always has a value, so it is taken as a wish only if it was changed.
        shown_values = {"steps": steps, "rate": learning_rate, "vectors": vectors}
        wishes = {key: value for key, value in shown_values.items() if value != getattr(_PAPER, key)}
        config = DriftRemover.preset(preset, checkpoint).config.tokens.changed(**wishes)
        object = JobSettings().changed(object=object).object
        name = name or re.sub(r"\W+", "_", f"{object} {defect}".strip())[:60]
        embeddings.require_name(name)
        masks = sockets.defect_masks(defect_masks, "defect_masks", defect_photos)
        good = [] if good_photos is None else memory.good_photos(good_photos, Photo.exact)
        inputs = DefectSet({defect: memory.real_defects(defect_photos, masks, Photo.exact)}, good)
        progress = in_editor(total=(2 if good else 1) * config.steps)  # a latent preview would cover the loss plot
        tokens = TokenPair(Setup(separated(inputs), object, focus, checkpoint, progress), defect, config, seed)

        learned = [tokens.defect, tokens.good] if good else [tokens.defect]
        files = embeddings.store(clip, name, *(token.vectors for token in learned))
        _written.files.update(files)
        words = [embeddings.in_prompt(file.name) for file in files]
        plot = loss_plot({word: token.losses.tolist() for word, token in zip(words, learned, strict=True)})[None]
        text = f"Saved as {' and '.join(words)}, after {config.steps} steps. {inpainting_caution(checkpoint)}".strip()
        shown = results.shown(text, picture=plot)
        return io.NodeOutput(words[0], words[1] if good else object, plot, ui=shown)


class LoadDefectToken(widgets.PicksSavedFile):
    """It has the outputs of Learn Defect Token. Use it with the checkpoint that the token was learned on.

    The list has the newest token first, and the R key refreshes it. Through the API, a name without `.safetensors`
    stands for the last token that was learned under it.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLoadDefectToken",
            display_name="Load Defect Token",
            category="Flawsmith/DriftRemover",
            description="Picks a token that Learn Defect Token saved, with the good token that belongs to it.",
            inputs=[
                io.Combo.Input(
                    "name",
                    options=list(embeddings.pairs()),
                    tooltip="A token in ComfyUI's embeddings folder. The newest is first.",
                ),
                widgets.widget(JobSettings(), "object", help="The word to use if it has no good token."),
            ],
            outputs=[
                io.String.Output(display_name="defect_token", tooltip="embedding:NAME, for any prompt."),
                io.String.Output(display_name="good_token", tooltip="embedding:NAME_good, or the object's word."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None, **_: object) -> object:
        """Run again when the name stands for another file. A linked name arrives as None."""
        return float("nan") if name is None else saved.meant(name, list(embeddings.pairs()))

    @classmethod
    def execute(cls, name: str, object: str) -> io.NodeOutput:
        pairs = embeddings.pairs()
        file = saved.meant(name, list(pairs))
        if file is None:
            raise InputError(f"There is no token {name!r}. Pick one from the list, which the R key refreshes.")
        defect = embeddings.in_prompt(file)
        companion = pairs[file]
        good = embeddings.in_prompt(companion) if companion else JobSettings().changed(object=object).object
        return io.NodeOutput(defect, good, ui=ui.PreviewText(f"Loaded {defect}, with {good} for the good part."))
