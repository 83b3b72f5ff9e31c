"""Remembers how a JPEG photo was compressed, and where its blocks lie after the photo has been turned or moved."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

MCU = 16
"""A grid this many pixels wide cuts no minimum coded unit, whatever the subsampling."""

_SUBSAMPLINGS = ("4:4:4", "4:2:2", "4:2:0")  # in the order of Pillow's numbers
_TABLE_LENGTH = 64
_COARSEST = 32767


@dataclass(frozen=True)
class Jpeg:
    """The quantisation table of each channel, the chroma subsampling, and the alignment of the block grid.

    The grid starts at the corner of the file, whose height and width are `size`. `placement` is the first two rows of
    the matrix that takes a pixel's (x, y, 1) in the file to its place in the photo as it is now.
    """

    tables: tuple[tuple[int, ...], ...]
    subsampling: str
    size: tuple[int, int]
    placement: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)

    @classmethod
    def of(cls, image: Image.Image) -> "Jpeg | None":
        """Return how a loaded image's file was compressed, or None if it is not a JPEG."""
        if not isinstance(image, JpegImageFile):
            return None
        stored = [image.quantization[table] for *_, table in image.layer[:3]]
        tables = tuple(tuple(min(max(step, 1), _COARSEST) for step in table) for table in stored)
        # Pillow gives -1 for the rare kinds that it cannot write, and those are nearest to the last kind.
        subsampling = _SUBSAMPLINGS[get_sampling(image) if len(tables) > 1 else 0]
        return cls(tables, subsampling, (image.height, image.width))

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The whole 3 x 3 matrix of `placement`."""
        return np.reshape([*self.placement, 0.0, 0.0, 1.0], (3, 3))

    def moved(self, matrix: ArrayLike) -> "Jpeg":
        """Return the compression of the photo after a 2 x 3 matrix has taken each (x, y, 1) to a new place."""
        placement = np.asarray(matrix, np.float64) @ self.matrix
        return replace(self, placement=tuple(placement.ravel().tolist()))

    def oriented(self, mirrored: bool, turns: int) -> "Jpeg":
        """Return the compression of the file's image once it is mirrored, and then given quarter turns to the left."""
        height, width = self.size
        jpeg = self.moved([[-1, 0, width - 1], [0, 1, 0]]) if mirrored else self
        for _ in range(turns):
            jpeg = jpeg.moved([[0, 1, 0], [-1, 0, width - 1]])
            height, width = width, height
        return jpeg

    def options(self, channels: int) -> dict[str, Any]:
        """What Pillow must be told to compress an image with that many channels in this way."""
        return {"qtables": [list(table) for table in self.tables[:channels]], "subsampling": self.subsampling}

    def round_trip(self, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Compress and decode an (H, W, 1) or (H, W, 3) array, with the grid starting at its corner."""
        channels = array.shape[2]
        image = Image.fromarray(array[..., 0] if channels == 1 else array)
        file = io.BytesIO()
        image.save(file, "JPEG", **self.options(channels))
        with Image.open(file, formats=["JPEG"]) as decoded:
            return np.atleast_3d(np.array(decoded))

    def record(self) -> dict[str, Any]:
        """The compression as a dataset stores it. Each table is one string, so that it takes one line of the file."""
        return {
            "tables": [" ".join(map(str, table)) for table in self.tables],
            "subsampling": self.subsampling,
            "size": list(self.size),
            "placement": list(self.placement),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Jpeg":
        """Read back what `record` gave. A damaged record raises a `KeyError`, a `TypeError` or a `ValueError`."""
        tables = tuple(tuple(map(int, str(table).split())) for table in record["tables"])
        height, width = map(int, record["size"])
        jpeg = cls(tables, record["subsampling"], (height, width), tuple(map(float, record["placement"])))
        whole = all(len(table) == _TABLE_LENGTH and 1 <= min(table) <= max(table) <= _COARSEST for table in tables)
        rigid = np.isfinite(jpeg.matrix).all() and np.allclose(jpeg.matrix[:2, :2] @ jpeg.matrix[:2, :2].T, np.eye(2))
        if not (tables and whole and rigid and jpeg.subsampling in _SUBSAMPLINGS and min(jpeg.size) > 0):
            raise ValueError("a photo's JPEG compression is not one that a file can have")
        return jpeg
