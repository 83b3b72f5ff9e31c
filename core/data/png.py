"""Writes PNGs of 8 or 16 bits.

Pillow tries five filters on each row and compresses with zlib, which takes longer than drawing a pasted sample.
One fixed filter and ISA-L's compressor are seven times as fast, for files that are about a quarter larger.
"""

import struct
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by the number of channels
_UP = 2  # the filter that stores each byte less the one above it
_BAND_BYTES = 2**20  # rows are filtered and compressed about this many bytes at a time


def encode(array: NDArray[Any], profile: bytes | None = None) -> bytes:
    """Encode an (H, W, C) array of unsigned integers, with an ICC profile if one is given."""
    height, width, channels = array.shape
    rows = np.ascontiguousarray(array, array.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    header = struct.pack(">2I5B", width, height, 8 * array.itemsize, _COLOUR_TYPES[channels], 0, 0, 0)
    parts = [_SIGNATURE, *_chunk(b"IHDR", header)]
    if profile:
        parts += _chunk(b"iCCP", b"ICC Profile\0\0" + isal_zlib.compress(profile))
    compressor = isal_zlib.compressobj()
    band_height = 1 + _BAND_BYTES // rows.shape[1]
    for top in range(0, height, band_height):
        band = rows[top : top + band_height]
        filtered = np.empty((len(band), 1 + rows.shape[1]), np.uint8)
        filtered[:, 0] = _UP
        filtered[0, 1:] = band[0] - rows[top - 1] if top else band[0]
        np.subtract(band[1:], band[:-1], out=filtered[1:, 1:])
        if compressed := compressor.compress(filtered.data):
            parts += _chunk(b"IDAT", compressed)
    return b"".join([*parts, *_chunk(b"IDAT", compressor.flush()), *_chunk(b"IEND", b"")])


def _chunk(kind: bytes, content: bytes) -> list[bytes]:
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(kind))
    return [struct.pack(">I", len(content)), kind, content, struct.pack(">I", checksum)]
