"""The layouts in which a dataset is written."""

from .coco import Coco
from .layout import Layout
from .mvtec import MVTec
from .plain import Plain
from .yolo import Yolo

FORMATS: dict[str, type[Layout]] = {"plain": Plain, "mvtec": MVTec, "coco": Coco, "yolo": Yolo}
DEFAULT_FORMAT = "plain"
