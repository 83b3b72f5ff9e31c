"""Lists the formats in which a dataset can be written. Each is a `Layout` in a file of its own."""

from .coco import Coco
from .layout import Layout
from .mvtec import MVTec
from .plain import Plain
from .yolo import Yolo

FORMATS: dict[str, type[Layout]] = {"plain": Plain, "mvtec": MVTec, "coco": Coco, "yolo": Yolo}
