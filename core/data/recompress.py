"""Gives a defect the JPEG blocks of the photo that it was drawn on, so that their absence cannot give it away.

Points are (x, y) rows here. A moved photo shows its file, and round that the file's mirror images. Each of those is a
"tile", with a block grid of its own.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from .instances import Instance, instances
from .jpeg import MCU, Jpeg
from .photos import Photo

Floats = NDArray[np.floating]
Whole = NDArray[np.int64]

_SPLINE_REACH = 8  # pixels beyond which a cubic spline's weights are too small to change a level


def recompressed(photo: Photo, label: Tensor) -> Photo:
    """Return a changed photo with the values that its labelled pixels get from being compressed as its file was.

    All other pixels stay as they are, and so does the whole of a photo that did not come from a JPEG.
    """
    if photo.jpeg is None:
        return photo
    array = photo.array.copy()
    is_unmoved = np.array_equal(photo.jpeg.matrix, np.eye(3))
    for found in instances(label):  # one box round them all could be the whole photo
        if is_unmoved:
            _recompress_in_place(array, photo, found)
            continue
        rows, columns = np.nonzero(found.mask)
        points = np.column_stack([columns + found.left, rows + found.top])
        tiles = _tiles(photo.jpeg, points)
        _, firsts = np.unique(tiles @ [1, 1j], return_index=True)  # comparing whole rows is far slower
        for tile in tiles[firsts]:
            on_tile = points[(tiles == tile).all(axis=1)]
            place = on_tile[:, 1], on_tile[:, 0]
            error = _compression_error(photo.array, photo.jpeg, _tile_matrix(photo.jpeg, tile), on_tile)
            array[place] = (photo.array[place] + error).round().clip(0, 255)
    return replace(photo, array=array)


def _recompress_in_place(array: NDArray[np.uint8], photo: Photo, found: Instance) -> None:
    """Write one defect's compressed pixels into `array`, for a photo that lies as its file does."""
    assert photo.jpeg is not None
    corner = np.array([found.left, found.top])
    (left, top), (right, bottom) = _units_round(photo.jpeg, np.stack([corner, corner + found.mask.shape[::-1] - 1]))
    compressed = photo.jpeg.round_trip(photo.array[top:bottom, left:right])
    height, width = found.mask.shape
    own = compressed[found.top - top :, found.left - left :][:height, :width]
    np.copyto(array[found.top :, found.left :][:height, :width], own, where=found.mask[..., None])


def _units_round(jpeg: Jpeg, points: Floats | Whole) -> tuple[Whole, Whole]:
    """Return the first corner of the box of whole units round some points of the file, and the one past its last."""
    # Decoding interpolates colour between units, so the box has one more of them on every side.
    start = np.maximum((points.min(axis=0) // MCU - 1) * MCU, 0)
    stop = np.minimum((points.max(axis=0) // MCU + 2) * MCU, jpeg.size[::-1])
    return start.astype(np.int64), stop.astype(np.int64)


def _mapped(matrix: Floats, points: Floats | Whole) -> Floats:
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def _period(jpeg: Jpeg) -> Whole:
    """The width and height of a tile. Mirroring does not repeat the file's outermost pixels."""
    return np.maximum(np.array(jpeg.size[::-1]) - 1, 1)


def _tiles(jpeg: Jpeg, points: Whole) -> Whole:
    """Return the column and row of the tile that shows at each point of the photo. The file itself is (0, 0)."""
    unfolded = _mapped(np.linalg.inv(jpeg.matrix), points)
    period = _period(jpeg)
    in_file = (unfolded > -0.5) & (unfolded < period + 0.5)
    return np.where(in_file, 0, unfolded // period).astype(np.int64)


def _tile_matrix(jpeg: Jpeg, tile: Whole) -> Floats:
    """Return the matrix that takes a point of the file to where this tile shows it in the photo."""
    mirrored = tile % 2
    unfolding = np.diag([*(1.0 - 2 * mirrored), 1.0])
    unfolding[:2, 2] = (tile + mirrored) * _period(jpeg)
    return jpeg.matrix @ unfolding


def _compression_error(array: NDArray[np.uint8], jpeg: Jpeg, to_photo: Floats, points: Whole) -> Floats:
    """Return what compression adds to each channel at these points of the photo, which all lie on one tile.

    The blocks round them are taken back to the file's frame and compressed there. Only the error is brought forward
    again, so that a rotated photo's defect is not blurred by the two resamplings.
    """
    in_file = _mapped(np.linalg.inv(to_photo), points)
    start, stop = _units_round(jpeg, in_file)
    xs, ys = np.meshgrid(np.arange(start[0], stop[0]), np.arange(start[1], stop[1]))
    box = np.stack([xs, ys], axis=2)
    before = _sampled(array, _mapped(to_photo, box)).round().clip(0, 255)
    error = jpeg.round_trip(before.astype(np.uint8)) - before
    return _sampled(error, in_file - start)


def _sampled(array: NDArray[np.number], points: Floats) -> Floats:
    """Return an (H, W, C) array's channels at any points, by cubic interpolation. It is mirrored beyond its edges."""
    flat = points.reshape(-1, 2)
    last = np.array(array.shape[1::-1]) - 1
    left, top = np.clip(flat.min(axis=0) - _SPLINE_REACH, 0, last).astype(int)
    right, bottom = np.clip(flat.max(axis=0) + _SPLINE_REACH, 0, last).astype(int) + 1
    coordinates = [points[..., 1] - top, points[..., 0] - left]
    order = 0 if np.array_equal(flat, flat.round()) else 3
    channels = np.moveaxis(array[top:bottom, left:right], 2, 0)
    values = [ndimage.map_coordinates(channel, coordinates, np.float64, order, "mirror") for channel in channels]
    return np.stack(values, axis=-1)
