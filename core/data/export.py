"""The settings that decide how a dataset is laid out."""

from typing import Literal

from ..errors import InputError
from ..settings import Settings, setting
from .collection import COCO, MASKS
from .formats import FORMATS
from .sets import DefectSet

AUTO = "auto"


class Export(Settings):
    """How a dataset is laid out."""

    format: Literal[(AUTO, *FORMATS)] = setting(  # type: ignore[valid-type]
        AUTO,
        "The dataset's layout. plain is images and masks, mvtec is for anomalib, and coco and yolo are for detection "
        "or instance segmentation. auto is coco for COCO's files, yolo for YOLO's and VOC's, and plain for masks.",
    )
    validation: float = setting(
        0.2,
        "The share of the photos that is kept out of training, unless a merged dataset has a split of its own.",
        minimum=0.0,
        maximum=0.9,
        step=0.05,
    )
    real_share: float = setting(
        0.2,
        "The real defects' photos are repeated on the training side until they are about this share of each type's "
        "defect images. A merged dataset holds each once. 0 leaves them out.",
        minimum=0.0,
        maximum=0.9,
        step=0.05,
    )
    images: Literal["auto", "png", "jpeg"] = setting(
        "auto",
        "The samples' file type. auto is that of each sample's own photo in a merged dataset, and otherwise png.",
    )

    def format_for(self, inputs: DefectSet) -> str:
        """Return the name of the format in which this set's dataset is written."""
        if self.format != AUTO:
            return str(self.format)
        own = inputs.own
        if own is None or (own.layout == MASKS and not (own.merged and own.of_boxes)):
            return "plain"
        return "coco" if own.layout == COCO else "yolo"

    def merges(self, inputs: DefectSet) -> bool:
        """Return whether the dataset is to hold the user's own photos and labels, unchanged and on their own sides."""
        name = self.format_for(inputs)
        if name == "mvtec" and any(photo.labels for photo in inputs.good):
            raise InputError("The mvtec format needs photos of good parts. Give some, or choose another format.")
        if name == "mvtec" and self.images == "jpeg":
            raise InputError("The mvtec format holds only PNG images. Leave images at auto, or choose another format.")
        if inputs.own is None or name == "mvtec":
            return False
        return inputs.own.merged or (inputs.own.of_boxes and name != "plain")
