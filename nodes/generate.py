"""Generate Dataset and Remake Sample: jobs that live on disk."""

from typing import Any

from comfy_api.latest import io

from ..core.comfy import directories
from ..core.comfy.model import Clip, Model, Vae
from ..core.comfy.progress import in_editor
from ..core.compositing.strength import Strength
from ..core.data.manifest import SampleRange
from ..core.data.photos import read_photo
from ..core.data.writer import Export
from ..core.pipeline.dataset_job import DatasetJob, open_dataset
from ..core.pipeline.job import Job
from ..core.pipeline.remake import StoredSample
from . import method_choice, results, sockets, widgets
from .sockets import ConfiguredSet


class GenerateDataset(io.ComfyNode):
    """It holds no [dataset](datasets.md) in memory, so a job may be of any length. Other settings, photos or weights
    into a used folder are refused. The folder cannot lie outside ComfyUI's output folder. The `paste` method needs
    no model.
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
                *sockets.checkpoint_inputs(),
                sockets.set_input(),
                *widgets.export(),
                widgets.widget(SampleRange(), "count"),
                widgets.widget(SampleRange(), "start"),
                widgets.seed(changes_itself=False),
                method_choice.method_widget(),
                method_choice.preset_widget(),
                method_choice.step_count_widget("steps"),
                method_choice.step_count_widget("ago_steps"),
                method_choice.step_count_widget("token_steps"),
                widgets.focus(),
                widgets.check_labels(),
                method_choice.settings_input(),
                widgets.widget(Export(), "real_share", optional=True),
                *widgets.strength(),
            ],
            outputs=[
                io.Image.Output(display_name="preview", tooltip="The dataset's contact sheet."),
                io.String.Output(display_name="summary", tooltip="How many were made and rejected, and why."),
                io.String.Output(display_name="folder", tooltip="The dataset's folder, for Evaluate Dataset."),
            ],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        """Always run, since only the folder knows what is left to do."""
        return float("nan")

    @classmethod
    def execute(
        cls,
        *,
        defect_set: ConfiguredSet,
        folder: str,
        format: str,
        validation: float,
        object: str,
        count: int,
        start: int,
        seed: int,
        focus: bool,
        check_labels: bool,
        model: Model | None = None,
        clip: Clip | None = None,
        vae: Vae | None = None,
        real_share: float = Export().real_share,
        min_strength: float = Strength().min_strength,
        max_strength: float = Strength().max_strength,
        **choice: Any,
    ) -> io.NodeOutput:
        checkpoint = sockets.checkpoint(model, clip, vae)
        method = method_choice.chosen_method(checkpoint, **choice)
        settings = defect_set.settings.changed(object=object, seed=seed, focus=focus, check=check_labels)
        settings = settings.changed(min_strength=min_strength, max_strength=max_strength)
        job = Job(defect_set.inputs, method, settings)
        indexes = SampleRange().changed(count=count, start=start).indexes()
        path = directories.subfolder(directories.output_folder(), folder)
        export = Export().changed(format=format, validation=validation, real_share=real_share)
        writer = open_dataset(path, job, export)
        # No latent is previewed, since the gallery shows each sample as it is made.
        summary = DatasetJob(writer, job, checkpoint, "from a workflow", in_editor()).generate(indexes)
        preview = sockets.image(read_photo(summary.contact_sheet))
        return io.NodeOutput(preview, str(summary), folder, ui=results.shown(str(summary), dataset=path))


class RemakeSample(io.ComfyNode):
    """It needs only the dataset, which keeps a copy of its inputs, and the model that made it, if one did.
    Other weights are refused, and so is a dataset that another release drew differently.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithRemakeSample",
            display_name="Remake Sample",
            category="Flawsmith/Finishing",
            description="Makes one sample of a generated dataset again, from its line in the manifest.",
            inputs=[
                *sockets.checkpoint_inputs(),
                widgets.dataset_folder(),
                io.Int.Input(
                    "line", default=1, min=1, max=2**31, tooltip="The line of manifest.jsonl, counting from 1."
                ),
            ],
            outputs=[
                io.Image.Output(display_name="image", tooltip="The sample."),
                io.Mask.Output(display_name="label", tooltip="Its label."),
            ],
        )

    @classmethod
    def execute(
        cls, folder: str, line: int, model: Model | None = None, clip: Clip | None = None, vae: Vae | None = None
    ) -> io.NodeOutput:
        stored = StoredSample(directories.subfolder(directories.output_folder(), folder), line)
        sample = stored.remake(sockets.checkpoint(model, clip, vae), in_editor(model))
        return io.NodeOutput(sockets.image(sample.photo), sockets.mask(sample.label))
