"""Defect Prompts."""

from comfy_api.latest import io

from ..core.comfy import prompt
from ..core.comfy.model import Clip
from ..core.methods.o2mag.config import O2MAGConfig
from ..core.methods.o2mag.generator import defect_prompt, object_prompt
from ..core.methods.words import defect_words
from ..core.pipeline.job import JobSettings
from . import sockets, widgets


class DefectPrompts(io.ComfyNode):
    """These are the prompts that Synthesize Defects uses. Connect `prompt` and `defect` to every node that asks for
    them, and they cannot disagree.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithDefectPrompts",
            display_name="Defect Prompts",
            category="Flawsmith/O2MAG",
            description="Makes all of O2MAG's prompts from one word for the defect and one for the part.",
            inputs=[
                sockets.clip_input(),
                widgets.defect_word(),
                widgets.object_word(),
                widgets.widget(O2MAGConfig(), "negative"),
            ],
            outputs=[
                io.Conditioning.Output(display_name="positive", tooltip="a photo of a {object} with a {defect}"),
                io.Conditioning.Output(display_name="negative", tooltip="For AGO and the sampler."),
                io.Conditioning.Output(display_name="reference_prompt", tooltip="a photo of a {object}"),
                io.String.Output(display_name="prompt", tooltip="The positive prompt's text."),
                io.String.Output(display_name="defect", tooltip="The defect's word in that text."),
            ],
        )

    @classmethod
    def execute(cls, clip: Clip, defect: str, object: str, negative: str) -> io.NodeOutput:
        object = JobSettings().changed(object=object).object
        text = defect_prompt(object, defect)
        defect = defect_words(defect)
        positive = prompt.Phrase.of(clip, text, defect).conditioning
        others = (prompt.encode(clip, one) for one in (negative, object_prompt(object)))
        return io.NodeOutput(positive, *others, text, defect)
