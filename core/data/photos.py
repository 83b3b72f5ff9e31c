"""Reading and writing photos. Pixels are (H, W, C) floats in [0, 1], with 1, 3 or 4 channels."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image
from torch import Tensor

from ..errors import InputError
from . import deep

MAX_PIXELS = 120_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pnm", ".gif", ".avif")
UNREADABLE = (".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw", ".exr", ".psd")

Box = tuple[slice, slice]
WHOLE: Box = (slice(None), slice(None))

_QUICK = {"compress_level": 1, "compress_type": zlib.Z_RLE}  # on photos, several times faster than the default
_TWELVE_BITS = 4095
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}  # EXIF: mirrors, turns


class UnreadableError(InputError):
    """Not an image, or not a whole one."""


@dataclass(frozen=True, eq=False)
class Photo:
    """(H, W, C) `levels` as the file holds them, so that a changed copy keeps its depth and its colour space."""

    array: NDArray[Any]
    white: int = 255
    profile: bytes | None = None
    orientation: int = 1  # the EXIF orientation that has been applied

    @classmethod
    def of(cls, pixels: Tensor) -> "Photo":
        """With 8 bits, as the host saves images."""
        return cls((pixels.clamp(0, 1) * 255).round_().byte().numpy())

    @classmethod
    def exact(cls, pixels: Tensor) -> "Photo":
        """With no rounding, for what stays in memory."""
        return cls(pixels.numpy(), 1)

    @property
    def size(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    def pixels(self, box: Box = WHOLE) -> Tensor:
        return torch.from_numpy(self.array[box].astype(np.float32)).div_(self.white)

    def quantize(self, pixels: Tensor) -> NDArray[Any]:
        scaled = (pixels.clamp(0, 1) * self.white).numpy()
        return scaled if self.white == 1 else scaled.round().astype(self.array.dtype)

    def eight_bit(self) -> "Photo":
        return self if self.white == 255 else replace(Photo.of(self.pixels()), profile=self.profile)

    def image(self) -> Image.Image:
        """For looking at."""
        return Image.fromarray(_flat(self.eight_bit().array)).convert("RGB")

    def png(self) -> bytes:
        if self.array.dtype == np.uint16 and self.array.shape[2] > 1:
            return deep.encode(self.array)
        file = io.BytesIO()
        Image.fromarray(_flat(self.array)).save(file, "PNG", icc_profile=self.profile, **_QUICK)
        return file.getvalue()


def _flat(levels: NDArray[Any]) -> NDArray[Any]:
    return levels[..., 0] if levels.shape[2] == 1 else levels


def read_photo(file: Path) -> Photo:
    """Upright, as a viewer shows it."""
    return decode_photo(file, str(file))


def decode_photo(source: Path | io.BytesIO, name: str) -> Photo:
    with _opened(source, name) as image:
        return _photo(image, source, name)


def require_within_limit(file: Path) -> None:
    """From its header alone, so that a folder is refused before any photo is decoded. Other faults can wait."""
    with suppress(UnreadableError), _opened(file, str(file)):
        pass


@contextmanager
def _opened(source: Path | io.BytesIO, name: str) -> Iterator[Image.Image]:
    too_large = InputError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Crop or shrink it.")
    known = Image.registered_extensions()
    try:
        # Pillow would hand some other formats to an outside program, whatever the file is called.
        with Image.open(source, formats=sorted({known[suffix] for suffix in SUFFIXES if suffix in known})) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        advice = "Give a whole PNG, JPEG, BMP or TIFF."
        raise UnreadableError(f"{name} cannot be read as an image ({error}). {advice}") from error


def _photo(image: Image.Image, source: Path | io.BytesIO, name: str) -> Photo:
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        size = image.size
        image.seek(1)
        if image.size == size:  # anything else is a thumbnail
            raise InputError(f"{name} holds several pages or frames. Save each photo as a file of its own.")
        image.seek(0)
    deep_colour = deep.is_deep_colour(image)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if deep_colour:
        levels, same_space = upright(deep.decode(source, alpha=image.mode == "RGBA"), orientation), False
    else:
        image.load()  # which turns a TIFF upright and drops its tag
        levels = upright(_levels(image, name), image.getexif().get(ExifTags.Base.Orientation, 1))
        same_space = (Image.getmodebase(image.mode) == "L") == (levels.shape[2] == 1) and image.mode != "CMYK"
    # Industrial cameras store 10 or 12 bits in 16 without scaling them.
    white = 255 if levels.dtype == np.uint8 else _TWELVE_BITS if levels.max() <= _TWELVE_BITS else 65535
    return Photo(levels, white, image.info.get("icc_profile") if same_space else None, orientation)


def _levels(image: Image.Image, name: str) -> NDArray[Any]:
    if not image.mode.startswith(("I", "F")):
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        return np.atleast_3d(np.array(image if mode == image.mode else image.convert(mode)))
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "F":
        values = (values * 65535).round()
    if not 0 <= values.min() <= values.max() <= 65535:
        raise InputError(f"{name} has signed or 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    return values.astype(np.uint16)


def upright(levels: NDArray[Any], orientation: int) -> NDArray[Any]:
    mirrored, turns = _UPRIGHT.get(orientation, (0, 0))
    return np.ascontiguousarray(np.rot90(levels[:, ::-1] if mirrored else levels, turns))


def rgb(pixels: Tensor) -> Tensor:
    """A three-channel view, without alpha."""
    return pixels[..., :3].expand(-1, -1, 3)


def is_grey(pixels: Tensor) -> bool:
    red, green, blue = rgb(pixels).unbind(2)
    return torch.equal(red, green) and torch.equal(green, blue)
