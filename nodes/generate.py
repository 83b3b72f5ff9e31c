"""Generate Dataset and Remake Sample: jobs that live on disk."""

from comfy_api.latest import io, ui

from ..core.comfy import directories
from ..core.comfy.model import Checkpoint, Clip, Model, Vae, preferred_preset
from ..core.data.manifest import MAX_SAMPLES, sample_range
from ..core.data.photos import read_photo
from ..core.data.writer import CONTACT_SHEET, DatasetWriter, Export
from ..core.pipeline import generation
from ..core.pipeline.job import AUTO, MAX_SEED, Recipe, settings_for
from . import sockets


class GenerateDataset(io.ComfyNode):
    """It holds no [dataset](datasets.md) in memory, so a job may be of any length. Other settings, photos or weights
    into a used folder are refused. The folder cannot lie outside ComfyUI's output folder.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithGenerateDataset",
            display_name="Generate Dataset",
            category="Flawsmith",
            description="Writes labelled samples of every defect type to disk as it makes them. Run it again to finish "
            "a job that was stopped, or with a higher count to add to one.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                sockets.vae_input(),
                sockets.set_input(),
                *sockets.export_inputs(),
                io.Int.Input("count", default=8, min=1, max=MAX_SAMPLES, tooltip="Samples of each defect type."),
                io.Int.Input(
                    "start", default=0, min=0, max=MAX_SAMPLES - 1, tooltip="The first one's index, to share a job out."
                ),
                io.Int.Input(
                    "seed",
                    default=0,
                    min=0,
                    max=MAX_SEED,
                    control_after_generate=False,
                    tooltip="The same inputs and seed give the same samples. A folder holds one seed's.",
                ),
                sockets.method_input(),
                sockets.preset_input(AUTO),
                sockets.steps_input(),
                sockets.ago_steps_input("ago_steps"),
                sockets.token_steps_input("token_steps"),
                sockets.focus_input(),
                sockets.check_input(),
            ],
            outputs=[
                io.Image.Output(display_name="preview", tooltip="The dataset's contact sheet."),
                io.String.Output(display_name="summary", tooltip="How many were made and rejected, and why."),
            ],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        """Only the folder knows what is left to do."""
        return float("nan")

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        clip: Clip,
        vae: Vae,
        defect_set: Recipe,
        folder: str,
        format: str,
        validation: float,
        object: str,
        count: int,
        start: int,
        seed: int,
        method: str,
        preset: str,
        steps: int,
        ago_steps: int,
        token_steps: int,
        focus: bool,
        check_labels: bool,
    ) -> io.NodeOutput:
        settings = settings_for(method, steps, ago_steps, token_steps, preset, preferred_preset(model))
        job = defect_set.job(object=object, seed=seed, focus=focus, settings=settings, check=check_labels)
        path = directories.subfolder(directories.output_folder(), folder)
        writer = DatasetWriter(path, defect_set.inputs, Export(format, validation), job.thing, job.augmentation)
        checkpoint = Checkpoint(model, clip, vae)
        summary = generation.generate(checkpoint, "from a workflow", writer, job, sample_range(start, count))
        preview = sockets.image(read_photo(path / CONTACT_SHEET))
        return io.NodeOutput(preview, summary, ui=ui.PreviewImage(preview))


class RemakeSample(io.ComfyNode):
    """It needs only the dataset, which keeps a copy of its inputs, and the model that made it. Other weights are
    refused.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithRemakeSample",
            display_name="Remake Sample",
            category="Flawsmith/Finishing",
            description="Makes one sample of a generated dataset again, from its line in the manifest.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                sockets.vae_input(),
                sockets.folder_input(),
                io.Int.Input("line", default=1, min=1, max=2**31, tooltip="In manifest.jsonl, counting from 1."),
            ],
            outputs=[
                io.Image.Output(display_name="image", tooltip="The sample."),
                io.Mask.Output(display_name="label", tooltip="Its label."),
            ],
        )

    @classmethod
    def execute(cls, model: Model, clip: Clip, vae: Vae, folder: str, line: int) -> io.NodeOutput:
        path = directories.subfolder(directories.output_folder(), folder)
        made = generation.remake(Checkpoint(model, clip, vae), path, generation.manifest_line(path, line))
        return io.NodeOutput(sockets.image(made.photo), made.label[None].float())
