"""Generate Dataset and Remake Sample: jobs that live on disk."""

from typing import Any

from comfy_api.latest import io

from ..core.comfy import directories
from ..core.comfy.model import Clip, Model, Vae
from ..core.comfy.progress import in_editor
from ..core.compositing.strength import Strength
from ..core.data import gallery
from ..core.data.export import Export
from ..core.data.manifest import MAX_SAMPLES, SampleRange
from ..core.data.photos import read_photo
from ..core.errors import InputError
from ..core.pipeline.dataset_job import DatasetJob, open_dataset
from ..core.pipeline.job import Job, JobSettings
from ..core.pipeline.remake import StoredSample
from . import method_choice, results, sockets, widgets
from .sockets import ConfiguredSet

_BALANCE = "Bring every type up to count labels, real ones included. Off makes count samples of each type."


class GenerateDataset(method_choice.ChoosesMethod):
    """It holds no [dataset](datasets.md) in memory, so a job may be of any length. Other settings, photos or weights
    into a used folder are refused. The folder cannot lie outside ComfyUI's output folder. The `paste` method needs
    no model. Its [gallery](editor.md#reviewing-samples) shows every sample, discards bad ones and offers a download.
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
                *method_choice.checkpoint_inputs(),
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
                widgets.widget(Export(), "images", optional=True),
                widgets.widget(JobSettings(), "balance", optional=True, help=_BALANCE),
                widgets.widget(JobSettings(), "outline", optional=True),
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
        images: str = Export().images,
        balance: bool = JobSettings().balance,
        outline: str = JobSettings().outline,
        **choice: Any,
    ) -> io.NodeOutput:
        checkpoint = sockets.checkpoint(model, clip, vae)
        method = method_choice.chosen_method(checkpoint, **choice)
        settings = defect_set.settings.changed(object=object, seed=seed, focus=focus, check=check_labels)
        settings = settings.changed(
            min_strength=min_strength, max_strength=max_strength, balance=balance, outline=outline
        )
        job = Job(defect_set.inputs, method, settings)
        indexes = SampleRange().changed(count=count, start=start).indexes()
        path = directories.subfolder(directories.output_folder(), folder)
        export = Export().changed(format=format, validation=validation, real_share=real_share, images=images)
        writer = open_dataset(path, job, export)
        summary = DatasetJob(writer, job, checkpoint, "from a workflow", in_editor()).generate(indexes)
        preview = sockets.image(read_photo(summary.contact_sheet))
        text = f"{method_choice.described(method, checkpoint, **choice)} {summary}"
        return io.NodeOutput(preview, text, folder, ui=results.shown(text, dataset=path))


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
            description="Makes one sample of a generated dataset again, by the type and index that its gallery shows.",
            inputs=[
                *sockets.checkpoint_inputs(),
                widgets.dataset_folder(),
                io.Int.Input(
                    "line",
                    default=0,
                    min=0,
                    max=2**31,
                    tooltip="A line of manifest.jsonl, counting from 1, in place of defect and index. 0 uses those.",
                ),
                io.String.Input("defect", default="", optional=True, tooltip="The sample's type. Empty is the first."),
                io.Int.Input("index", default=0, min=0, max=MAX_SAMPLES - 1, optional=True, tooltip="Its index."),
            ],
            outputs=[
                io.Image.Output(display_name="image", tooltip="The sample."),
                io.Mask.Output(display_name="label", tooltip="Its label."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, folder: str | None, **_: object) -> object:
        """Run again whenever the dataset's manifest has changed. A linked folder arrives as None, and may be any."""
        try:
            return gallery.stamp(directories.subfolder(directories.output_folder(), folder or ""))
        except InputError:
            return float("nan")

    @classmethod
    def execute(
        cls,
        folder: str,
        line: int,
        model: Model | None = None,
        clip: Clip | None = None,
        vae: Vae | None = None,
        defect: str = "",
        index: int = 0,
    ) -> io.NodeOutput:
        path = directories.subfolder(directories.output_folder(), folder)
        stored = StoredSample.find(path, line, defect.strip(), index)
        sample = stored.remake(sockets.checkpoint(model, clip, vae), in_editor())
        image = sockets.image(sample.photo)
        text = f"Made {sample.defect} {sample.index} again. {stored.difference(sample)}".strip()
        return io.NodeOutput(image, sockets.mask(sample.label), ui=results.shown(text, picture=image))
