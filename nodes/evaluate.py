"""Evaluate Dataset."""

from comfy_api.latest import io, ui

from ..core.comfy import directories, progress
from ..core.data import folders
from ..core.data.sets import checked
from ..core.data.sheet import stacked
from ..core.evaluation import report
from . import sockets


class EvaluateDataset(io.ComfyNode):
    """[Evaluating](evaluating.md) explains its figures. It needs `pip install matplotlib timm torchmetrics` in
    ComfyUI's Python.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        default = report.Protocol()
        return io.Schema(
            node_id="FlawsmithEvaluateDataset",
            display_name="Evaluate Dataset",
            category="Flawsmith/Finishing",
            description="Trains a small detector on a generated dataset, and scores it on unseen real photos.",
            inputs=[
                sockets.folder_input(),
                io.String.Input(
                    "real_folder",
                    default="",
                    tooltip="Real labelled photos, within ComfyUI's input folder. References are never scored.",
                ),
                io.Int.Input("steps", default=default.steps, min=1, max=report.MAX_STEPS, tooltip="The detector's."),
                io.Int.Input(
                    "size",
                    default=default.side,
                    min=report.MIN_SIDE,
                    max=report.MAX_SIDE,
                    tooltip="Larger photos are scaled down to this longer side.",
                ),
                sockets.seed_input("Chooses the detector's first weights and its batches."),
                io.Boolean.Input(
                    "looks",
                    default=default.looks,
                    tooltip="Also measure type accuracy, KID and diversity. This downloads a 47 MB ResNet once.",
                ),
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
        """Either folder may have changed."""
        return float("nan")

    @classmethod
    def execute(
        cls, *, folder: str, real_folder: str, steps: int, size: int, seed: int, looks: bool, after: str = ""
    ) -> io.NodeOutput:
        report.require_libraries()
        fence, protocol = directories.input_folder(), report.Protocol(steps, size, seed, looks)
        photos = checked(folders.find_set(directories.subfolder(fence, real_folder), fence=fence, testing=True))
        device, tick = progress.unmanaged_device(protocol.total_steps)
        found = report.evaluate(
            directories.subfolder(directories.output_folder(), folder), photos, protocol, device, tick
        )
        picture = sockets.image(stacked([found.chart, found.missed]))
        return io.NodeOutput(picture, found.text(), ui=ui.PreviewImage(picture))
