"""16-bit colour, which Pillow cuts to 8 bits. PyAV is slow to import, so it waits until such a file turns up."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_FORMATS = {"PNG": "png_pipe", "TIFF": "tiff_pipe"}


def is_deep_colour(image: Image.Image) -> bool:
    """Only an image that is not yet loaded can tell."""
    tiles = getattr(image, "tile", None)
    return image.format in _FORMATS and image.mode in ("RGB", "RGBA") and bool(tiles and ";16" in str(tiles[0][3]))


def decode(source: Path | io.BytesIO, *, alpha: bool) -> NDArray[np.uint16]:
    import av

    content = source.read_bytes() if isinstance(source, Path) else source.getvalue()
    with av.open(io.BytesIO(content), "r", _FORMATS["PNG" if content.startswith(b"\x89PNG") else "TIFF"]) as file:
        frame = next(file.decode(video=0))
    return np.asarray(frame.to_ndarray(format="rgba64le" if alpha else "rgb48le"), np.uint16)


def encode(levels: NDArray[np.uint16]) -> bytes:
    """As a PNG."""
    import av

    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, channels = levels.shape
    encoder.pix_fmt = layout = "rgba64be" if channels == 4 else "rgb48be"
    return b"".join(map(bytes, encoder.encode(av.VideoFrame.from_ndarray(levels, layout)) + encoder.encode(None)))
