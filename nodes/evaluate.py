"""Evaluate Dataset."""

from typing import Any

from comfy_api.latest import io, ui

from ..core.comfy import directories, memory
from ..core.comfy.progress import in_editor
from ..core.data import folders
from ..core.data.checking import checked
from ..core.data.sheet import stacked
from ..core.evaluation import report
from . import sockets, widgets


class EvaluateDataset(io.ComfyNode):
    """[Evaluating](evaluating.md) explains its figures. It needs `pip install matplotlib timm torchmetrics` in
    ComfyUI's Python.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        config = report.EvaluationConfig()
        return io.Schema(
            node_id="FlawsmithEvaluateDataset",
            display_name="Evaluate Dataset",
            category="Flawsmith/Finishing",
            description="Trains a small detector on a generated dataset, and scores it on unseen real photos.",
            inputs=[
                widgets.dataset_folder(),
                io.String.Input(
                    "real_folder",
                    default="",
                    tooltip="Real labelled photos, within ComfyUI's input folder. References are never scored.",
                ),
                widgets.widget(config, "steps"),
                widgets.widget(config, "size"),
                widgets.seed(config.options()["seed"].help),
                widgets.widget(config, "looks"),
                io.String.Input(
                    "after",
                    optional=True,
                    force_input=True,
                    tooltip="Generate Dataset's summary, so that it runs first.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="chart", tooltip="The scores, and the real defects that were missed."),
                io.String.Output(display_name="report", tooltip="Every figure."),
            ],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        """Always run, since either folder may have changed."""
        return float("nan")

    @classmethod
    def execute(cls, *, folder: str, real_folder: str, after: str = "", **settings: Any) -> io.NodeOutput:
        report.require_libraries()
        config = report.EvaluationConfig().changed(**settings)
        fence = directories.input_folder()
        photos = checked(folders.find_set(directories.subfolder(fence, real_folder), fence=fence, testing=True))
        dataset = directories.subfolder(directories.output_folder(), folder)
        found = report.evaluate(dataset, photos, config, memory.free_device(), in_editor())
        picture = sockets.image(stacked([found.chart, found.missed]))
        return io.NodeOutput(picture, found.text(), ui=ui.PreviewImage(picture))
