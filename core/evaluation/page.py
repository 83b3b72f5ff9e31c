"""Writes a report as one HTML page that needs no other file. Jinja escapes all text, which may be a stranger's."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from ..data.photos import Photo
from . import boxes, charts
from .findings import Findings

_ASSETS = Path(__file__).parents[1] / "assets"
_FIGURE_NAMES = {
    "pixel_ap": "Pixel AP",
    "pixel_auroc": "Pixel AUROC",
    "pixel_f1_max": "Pixel F1, at its best threshold",
    "pixel_pro": "Per-region overlap (PRO)",
    "box_ap": f"Box AP, at an IoU of {boxes.IOU}",
    "image_ap": "Image AP",
    "image_auroc": "Image AUROC",
    "image_f1_max": "Image F1, at its best threshold",
}


def page(findings: Findings, chart: Photo) -> bytes:
    environment = Environment(loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined)
    environment.filters["address"] = _address
    template = environment.get_template("report.html")
    text = template.render(findings=findings, chart=chart.image(), charts=charts, figure_names=_FIGURE_NAMES)
    return text.encode(errors="replace")


def _address(image: Image.Image) -> str:
    """Return a URL that holds the picture itself."""
    file = io.BytesIO()
    image.save(file, "WEBP", quality=90)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
