"""Load Defect Set and Make Defect Set."""

from pathlib import Path
from typing import Any

from comfy_api.latest import io
from pydantic import BaseModel, ConfigDict, NonNegativeInt
from torch import Tensor

from ..core.comfy import directories
from ..core.data import folders, memory, samples
from ..core.data.checking import checked
from ..core.data.naming import comma_list
from ..core.data.photos import Photo
from ..core.data.readers.options import ReadingOptions
from ..core.data.sets import MAX_REFERENCES, DefectSet
from ..core.errors import InputError
from . import results, sockets, widgets
from .sockets import ConfiguredSet

_GOOD_FOLDER = "A folder of good photos, within ComfyUI's input folder."


def _path(text: str) -> Path | None:
    return directories.subfolder(directories.input_folder(), text) if text.strip() else None


def _stamp(*texts: str | None) -> object:
    """A value that changes whenever a file in these folders does, so that ComfyUI runs the node again.

    A linked input arrives as None and may name any folder. NaN then makes the node run every time.
    """
    if None in texts:
        return float("nan")
    try:
        paths = [_path(text) for text in texts if text]
        return [folders.stamp(path, directories.input_folder()) for path in paths if path]
    except InputError:
        return float("nan")


def _advanced(widget: io.Input) -> io.Input:
    """Mark a widget as one that the editor may fold away. ComfyUI 0.3.75 has no argument for this."""
    widget.extra_dict = {"advanced": True}
    return widget


class Source(BaseModel):
    """The values of Load Defect Set's widgets. The editor also sends them alone, to show what a folder holds.

    Those that are not named here are the `ReadingOptions`.
    """

    model_config = ConfigDict(extra="allow")

    folder: str = ""
    good_folder: str = ""
    defect: str = folders.DEFAULT_NAME
    types: str = ""
    references: NonNegativeInt = 0

    def read(self) -> DefectSet:
        path = _path(self.folder)
        good = _path(self.good_folder)
        fence = directories.input_folder()
        if path:
            options = ReadingOptions().changed(**self.model_extra or {})
            types = comma_list(self.types)
            found = folders.find_set(path, name=self.defect, types=types, good=good, fence=fence, options=options)
        else:
            found = samples.sample_set()
            found = folders.with_good_photos(found, good, fence) if good else found
        return checked(found, self.references)


class LoadDefectSet(io.ComfyNode):
    """[Drop a folder, a zip archive or many files](editor.md#bringing-photos-in) on the node, or pick a folder from its
    list. A defect set holds file names and settings. It passes through Augment Photos and Place Defects to Generate
    Dataset. No path or link in [the folder](inputs.md) may lead out of ComfyUI's input folder. The widgets from
    `layout` on override what it would guess.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLoadDefectSet",
            display_name="Load Defect Set",
            category="Flawsmith/Preparing",
            description="Finds real defects and good photos in a folder. Pictures are read only when they are needed.",
            inputs=[
                io.String.Input(
                    "folder",
                    default="",
                    tooltip="Within ComfyUI's input folder: a YOLO, COCO, VOC or MVTec dataset, or photos with masks "
                    "or LabelMe files. Leave it empty for the sample washers.",
                ),
                io.String.Input(
                    "good_folder",
                    default="",
                    tooltip=f"{_GOOD_FOLDER} They replace the set's, and may show another object.",
                ),
                io.String.Input(
                    "defect", default=folders.DEFAULT_NAME, tooltip="The type of defects that no folder or label names."
                ),
                io.String.Input("types", default="", tooltip="The types to use, with commas between. Empty uses all."),
                io.Int.Input(
                    "references",
                    default=0,
                    min=0,
                    max=MAX_REFERENCES,
                    tooltip="How many real defects of each type to use, the first by name. 0 uses all.",
                ),
                *map(_advanced, widgets.optional_widgets(ReadingOptions(), *ReadingOptions().options())),
            ],
            outputs=[
                sockets.set_output(),
                io.String.Output(display_name="summary", tooltip="What was found, and left out."),
                io.String.Output(display_name="folder", tooltip="The folder, for Evaluate Dataset's real_folder."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, folder: str | None, good_folder: str | None, **_: object) -> object:
        return _stamp(folder, good_folder)

    @classmethod
    def execute(cls, **values: Any) -> io.NodeOutput:
        source = Source(**values)
        inputs = source.read()
        return io.NodeOutput(ConfiguredSet(inputs), inputs.summary(), source.folder, ui=results.shown(inputs.summary()))


class MakeDefectSet(io.ComfyNode):
    """Chain several through `add_to`, one for each type of defect."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithMakeDefectSet",
            display_name="Make Defect Set",
            category="Flawsmith/Preparing",
            description="A defect set from images and masks in the graph, such as one painted in the mask editor.",
            inputs=[
                io.Image.Input("defect_photos", tooltip="One or more photos of one type of defect."),
                io.Mask.Input("defect_masks", tooltip="The defect on each photo, in the same order."),
                io.String.Input("defect", default="crack", tooltip="A word or two for the type."),
                io.String.Input("good_folder", default="", tooltip=_GOOD_FOLDER),
                io.Image.Input("good_photos", optional=True, tooltip="Good parts, besides those in the folder."),
                sockets.SetSocket.Input("add_to", optional=True, tooltip="A set to add all these to, for more types."),
            ],
            outputs=[sockets.set_output()],
        )

    @classmethod
    def fingerprint_inputs(cls, good_folder: str | None, **_: object) -> object:
        return _stamp(good_folder)

    @classmethod
    def execute(
        cls,
        defect_photos: Tensor,
        defect_masks: Tensor,
        defect: str,
        good_folder: str,
        good_photos: Tensor | None = None,
        add_to: ConfiguredSet | None = None,
    ) -> io.NodeOutput:
        earlier = add_to or ConfiguredSet(DefectSet({}, []))
        name = defect.strip() or folders.DEFAULT_NAME
        known = earlier.inputs.defects.get(name, [])
        good = list(earlier.inputs.good)
        masks = sockets.defect_masks(defect_masks, "defect_masks", defect_photos)
        added = memory.real_defects(defect_photos, masks, Photo.of, len(known) + 1)
        if path := _path(good_folder):
            good += folders.good_photos(path, directories.input_folder())
        if good_photos is not None:
            good += memory.good_photos(good_photos, Photo.of, len(good) + 1)
        if not good:
            raise InputError("The set has no good photos. Connect some, or name their folder.")
        defects = {**earlier.inputs.defects, name: [*known, *added]}
        return io.NodeOutput(earlier.with_inputs(defects=defects, good=good, own=None))
