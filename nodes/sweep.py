"""Sweep Setting and Labelled Grid."""

import math

from comfy_api.latest import io
from torch import Tensor

from ..core.data import sheet
from ..core.data.photos import Photo, rgb
from ..core.errors import InputError
from . import sockets

MAX_VALUES = 64


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{text!r} is not a number. Write the values as in 0.5, 1, 2.")


class SweepSetting(io.ComfyNode):
    """Connect `float` or `int` to any node's widget. That node and those after it then run once for each value, and
    those before it only once. ComfyUI does not hold a connected value to its widget's range.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithSweepSetting",
            display_name="Sweep Setting",
            category="Flawsmith/Experimenting",
            description="Runs part of the graph once for each of several numbers.",
            inputs=[
                io.String.Input("name", default="cfg", tooltip="What the labels call the setting."),
                io.String.Input(
                    "values",
                    default="1, 2, 4, 7.5",
                    tooltip=f"Up to {MAX_VALUES} numbers, with commas between them and a point for decimals.",
                ),
            ],
            outputs=[
                io.Float.Output(display_name="float", is_output_list=True, tooltip="Each value."),
                io.Int.Output(display_name="int", is_output_list=True, tooltip="Each value, rounded."),
                io.String.Output(display_name="labels", is_output_list=True, tooltip="For Labelled Grid."),
            ],
        )

    @classmethod
    def execute(cls, name: str, values: str) -> io.NodeOutput:
        texts = values.replace(",", " ").split()
        if not 0 < len(texts) <= MAX_VALUES:
            raise InputError(f"A sweep takes 1 to {MAX_VALUES} values, but got {len(texts)}. Write them as in 1, 2, 4.")
        numbers = [_number(text) for text in texts]
        whole = [int(text) if text.isdecimal() else round(number) for text, number in zip(texts, numbers, strict=True)]
        return io.NodeOutput(numbers, whole, [f"{name} {text}".strip() for text in texts])


class LabelledGrid(io.ComfyNode):
    """If each run made a batch, the grid has a column for each label and a row for each image of the batch."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLabelledGrid",
            display_name="Labelled Grid",
            category="Flawsmith/Experimenting",
            description="Puts a sweep's results side by side in one picture, each under its label.",
            inputs=[
                io.Image.Input("images", tooltip="From any node after Sweep Setting."),
                io.String.Input("labels", force_input=True, tooltip="From Sweep Setting."),
                io.Int.Input("size", default=384, min=64, max=2048, step=32, tooltip="Each picture's longer side."),
            ],
            outputs=[io.Image.Output(display_name="grid", tooltip="For Save Image.")],
            is_input_list=True,
        )

    @classmethod
    def execute(cls, images: list[Tensor], labels: list[str], size: list[int]) -> io.NodeOutput:
        if len(images) != len(labels):
            raise InputError(
                f"There are {len(labels)} labels and {len(images)} results. Connect Sweep Setting's float or int to a "
                "widget of a node that these images come from."
            )
        runs = [[Photo.of(rgb(image.float().cpu())) for image in batch] for batch in images]
        grid = sockets.image(sheet.labelled_grid(list(zip(labels, runs, strict=True)), size[0]))
        return io.NodeOutput(grid)
