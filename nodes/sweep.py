"""Sweep Setting and Labelled Grid."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.wiring import Link, Wiring
from ..core.data import sheet
from ..core.data.masks import box_of
from ..core.data.photos import WHOLE, Photo, rgb
from ..core.errors import InputError
from ..core.placement.raster import grown
from . import graph_checks, sockets
from .graph_checks import SWEEP

MAX_VALUES = 64
_FLOAT, _INT = 0, 1  # Sweep Setting's outputs


def _texts(values: str) -> list[str]:
    """Split a sweep's values, and refuse a comma that might be a decimal point."""
    for word in values.split():
        if re.fullmatch(r"-?\d+,\d+,?", word):
            raise InputError(f"{word!r} could be one number or two. Write decimals as 1.5, and two values as 1, 5.")
    texts = values.replace(",", " ").split()
    if not 0 < len(texts) <= MAX_VALUES:
        raise InputError(f"A sweep takes 1 to {MAX_VALUES} values, but got {len(texts)}. Write them as in 1, 2, 4.")
    return texts


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{text!r} is not a number. Write the values as in 0.5, 1, 2.")


def _whole(text: str) -> int:
    return int(text) if text.isdecimal() else round(_number(text))


def _swept(wiring: Wiring, sweep: str, texts: Sequence[str]) -> Iterator[tuple[Link, list[str]]]:
    """Yield each input that a sweep feeds, with the values that it gets as text. Refuse any outside its range."""
    for output, convert in ((_FLOAT, _number), (_INT, _whole)):
        for link in wiring.fed_by(sweep, output):
            for text in texts:
                wiring.require_accepted(link, convert(text))
            yield link, [text if output == _FLOAT else str(_whole(text)) for text in texts]


class SweepSetting(io.ComfyNode):
    """Connect `float` or `int` to any node's widget. That node and those after it then run once for each value, and
    those before it only once. Every value is held to that widget's range before anything is sampled.

    Two sweeps in one graph are paired off: both first values, then both second ones. The shorter repeats its last.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=SWEEP,
            display_name="Sweep Setting",
            category="Flawsmith/Experimenting",
            description="Runs part of the graph once for each of several numbers.",
            inputs=[
                io.String.Input(
                    "name",
                    default="",
                    tooltip="What starts each text of the labels output. Labelled Grid puts the names of the widgets "
                    "that are really swept in its place.",
                ),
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
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(cls, name: str, values: str) -> io.NodeOutput:
        texts = _texts(values)
        list(_swept(*graph_checks.wiring(cls), texts))
        labels = [f"{name} {text}".strip() for text in texts]
        return io.NodeOutput([_number(text) for text in texts], [_whole(text) for text in texts], labels)


class LabelledGrid(io.ComfyNode):
    """It reads from the graph which widgets were swept on the way to its images, and names them all. If each run made
    a batch, the grid has a column for each label and a row for each image of the batch.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLabelledGrid",
            display_name="Labelled Grid",
            category="Flawsmith/Experimenting",
            description="Puts a sweep's results, or each method's, side by side in one picture, under their labels.",
            inputs=[
                io.Image.Input("images", lazy=True, tooltip="From any node after Sweep Setting or Compare Methods."),
                io.String.Input("labels", force_input=True, tooltip="From Sweep Setting or Compare Methods."),
                io.Int.Input("size", default=384, min=64, max=2048, step=32, tooltip="Each picture's longer side."),
                io.Mask.Input("close_up", optional=True, tooltip="Show only the area round this mask."),
            ],
            outputs=[io.Image.Output(display_name="grid", tooltip="For Save Image.")],
            hidden=graph_checks.HIDDEN,
            is_input_list=True,
        )

    @classmethod
    def check_lazy_status(cls, labels: list[str], **_: object) -> list[str]:
        """Check the sweeps before asking for the images. A sweep that was only rewired is cached, and does not run."""
        cls._captions(labels)
        return ["images"]

    @classmethod
    def execute(
        cls, images: list[Tensor], labels: list[str], size: list[int], close_up: list[Tensor] | None = None
    ) -> io.NodeOutput:
        captions = cls._captions(labels)
        if len(images) != len(captions):
            raise InputError(
                f"There are {len(captions)} labels and {len(images)} results. Connect Sweep Setting's float or int to "
                "a widget of a node that these images come from."
            )
        box = WHOLE
        if close_up:
            mask = sockets.one_mask(close_up[0], "close_up", images[0][0])
            tight = box_of(mask)
            box = grown(tight, max(side.stop - side.start for side in tight) / 2, mask.shape)
        runs = [[Photo.of(rgb(image[box].float().cpu())) for image in batch] for batch in images]
        grid = sockets.image(sheet.labelled_grid(list(zip(captions, runs, strict=True)), size[0]))
        return io.NodeOutput(grid)

    @classmethod
    def _captions(cls, labels: list[str]) -> list[str]:
        """Say for each result what every sweep on the way to it had set."""
        wiring, own = graph_checks.wiring(cls)
        labelling = wiring.source(own, "labels")
        drawing = wiring.source(own, "images")
        sweeps = wiring.of_type(SWEEP)
        columns = [] if labelling in sweeps else [labels]
        for sweep in sweeps:
            if drawing not in wiring.after(sweep):
                continue
            values = wiring.prompt[sweep]["inputs"]["values"]
            if sweep == labelling:
                values = " ".join(label.split()[-1] for label in labels)
            elif not isinstance(values, str):
                raise InputError("A second sweep's values cannot be labelled if they are linked. Type them in.")
            names = defaultdict(list)
            for link, texts in _swept(wiring, sweep, _texts(values)):
                if drawing == link.target or drawing in wiring.after(link.target):
                    names[tuple(texts)].append(link.name)
            for shown, swept in names.items():
                columns.append([f"{' and '.join(dict.fromkeys(swept))} {text}" for text in shown])
        columns = columns or [labels]
        count = max(map(len, columns))
        return [", ".join(column[min(run, len(column) - 1)] for column in columns) for run in range(count)]
