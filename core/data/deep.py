"""Reads 16-bit colour images with PyAV, because Pillow cuts them to 8 bits.

PyAV is slow to import, so it is imported only when such a file turns up.
"""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_FORMATS = {"PNG": "png_pipe", "TIFF": "tiff_pipe"}


def is_deep_colour(image: Image.Image) -> bool:
    """Return whether the file holds 16-bit colour. Call it before loading the image, which discards the evidence."""
    tiles = getattr(image, "tile", None)
    if image.format not in _FORMATS or image.mode not in ("RGB", "RGBA") or not tiles:
        return False
    raw_mode = str(tiles[0][3])
    return ";16" in raw_mode


def decode(source: Path | io.BytesIO, *, alpha: bool) -> NDArray[np.uint16]:
    """Decode a 16-bit PNG or TIFF to an (H, W, 3) array, or to (H, W, 4) with `alpha`."""
    import av

    content = source.read_bytes() if isinstance(source, Path) else source.getvalue()
    file_format = "PNG" if content.startswith(b"\x89PNG") else "TIFF"
    with av.open(io.BytesIO(content), "r", _FORMATS[file_format]) as file:
        frame = next(file.decode(video=0))
    return np.asarray(frame.to_ndarray(format="rgba64le" if alpha else "rgb48le"), np.uint16)
