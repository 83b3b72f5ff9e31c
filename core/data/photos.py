"""Reads and writes photos. "Pixels" are (H, W, C) float tensors in [0, 1], with 1, 3 or 4 channels."""

import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import kornia_rs
import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin
from torch import Tensor

from ..errors import InputError
from . import deep
from .jpeg import Jpeg

MAX_PIXELS = 120_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pnm", ".gif", ".avif")
UNREADABLE = (".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw", ".exr", ".psd")

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
_COMMON_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")

Box = tuple[slice, slice]
WHOLE: Box = (slice(None), slice(None))

_RECENT_BYTES = 2**28  # of decoded photos
_PNG_HEADER = 33  # bytes, after which an ICC profile goes
_PLAIN_MODES = {"L": "mono", "RGB": "rgb"}  # Pillow's names and kornia_rs's
_MAY_BE_TURNED = (b"eXIf", b"exif\0", b"tiff:Orientation")  # where a PNG can hold an orientation
_TWELVE_BITS = 4095
_HOT_PIXELS = 1e-5  # the share of a sensor's pixels that may be stuck above its range
_JPEG_QUALITY = 95
# For each EXIF orientation: whether to mirror the image, and then how many quarter turns to give it.
_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


class UnreadableError(InputError):
    """A file is not an image, or is an incomplete one."""


@dataclass(frozen=True, eq=False)
class Photo:
    """A photo's pixel values as its file holds them, so that a changed copy keeps its bit depth and colour space.

    `array` is (H, W, C), `white` is the value of full brightness, and `profile` is the ICC profile. `jpeg` says how
    its file was compressed, and holds only for the whole photo, not for a crop.
    """

    array: NDArray[Any]
    white: int = 255
    profile: bytes | None = None
    orientation: int = 1  # the EXIF orientation that has been applied
    jpeg: Jpeg | None = None

    @classmethod
    def of(cls, pixels: Tensor) -> "Photo":
        """Make an 8-bit photo from pixels, with the bit depth at which ComfyUI saves images."""
        return cls((pixels.clamp(0, 1) * 255).round_().byte().numpy())

    @classmethod
    def exact(cls, pixels: Tensor) -> "Photo":
        """Make a photo from pixels without rounding them, for use in memory only."""
        return cls(pixels.numpy(), 1)

    @property
    def size(self) -> tuple[int, int]:
        """The height and width in pixels."""
        return self.array.shape[0], self.array.shape[1]

    def pixels(self, box: Box = WHOLE) -> Tensor:
        """Return the photo, or a box of it, as floats in [0, 1]."""
        return torch.from_numpy(self.array[box].astype(np.float32)).div_(self.white)

    def quantize(self, pixels: Tensor) -> NDArray[Any]:
        """Convert pixels in [0, 1] to an array with this photo's range and data type."""
        scaled = (pixels.clamp(0, 1) * self.white).numpy()
        return scaled if self.white == 1 else scaled.round().astype(self.array.dtype)

    def eight_bit(self) -> "Photo":
        """Return the photo with 8 bits a channel, and the same colour profile."""
        return self if self.white == 255 else replace(Photo.of(self.pixels()), profile=self.profile)

    def image(self) -> Image.Image:
        """Return an 8-bit RGB Pillow image for display."""
        return Image.fromarray(_flat(self.eight_bit().array)).convert("RGB")

    def png(self) -> bytes:
        """Encode the photo as a PNG at its own bit depth. Pillow is five times as slow, and cuts 16-bit colour."""
        content = kornia_rs.image.Image(np.ascontiguousarray(self.array)).encode("png", compress_level=1)
        if not self.profile:
            return content
        chunk = io.BytesIO()
        PngImagePlugin.putchunk(chunk, b"iCCP", b"ICC Profile\0\0" + zlib.compress(self.profile))
        return content[:_PNG_HEADER] + chunk.getvalue() + content[_PNG_HEADER:]

    @property
    def fits_jpeg(self) -> bool:
        """Whether a JPEG can hold its bit depth and its channels."""
        return self.white == 255 and self.array.shape[2] != 4

    def encoded(self, name: str) -> bytes:
        """Encode the photo for a file of this name. A JPEG is compressed as the photo's own file was, if it was one."""
        if not name.lower().endswith(JPEG_SUFFIXES):
            return self.png()
        options: dict[str, Any] = {"quality": _JPEG_QUALITY, "subsampling": "4:4:4"}
        if self.jpeg:
            options = self.jpeg.options(self.array.shape[2])
        file = io.BytesIO()
        Image.fromarray(_flat(self.array)).save(file, "JPEG", icc_profile=self.profile, **options)
        return file.getvalue()


def _flat(array: NDArray[Any]) -> NDArray[Any]:
    """Drop the channel axis of a grey image, as Pillow requires."""
    return array[..., 0] if array.shape[2] == 1 else array


def read_photo(file: Path) -> Photo:
    """Read a photo and turn it upright, as an image viewer shows it."""
    if file.suffix.lower() in UNREADABLE:
        raise UnreadableError(f"{file} is in a format that cannot be read. Export it as a PNG or JPEG.")
    with opened(file, str(file)) as image:  # which refuses what is no photo before all of it is read
        photo = _recent_photo(image, file)
    return replace(photo, array=photo.array.copy())


@cached(
    LRUCache(_RECENT_BYTES, lambda photo: photo.array.nbytes),
    key=lambda _image, file: hashlib.sha256(file.read_bytes()).digest(),
    lock=Lock(),
)
def _recent_photo(image: Image.Image, file: Path) -> Photo:
    """A job reads each photo several times, so the last few are kept. They are known by content, so none goes stale."""
    return _photo(image, file, str(file))


def decode_photo(source: Path | io.BytesIO, name: str) -> Photo:
    """Decode an upright photo from a file or from bytes. `name` is what error messages call it."""
    with opened(source, name) as image:
        return _photo(image, source, name)


class Header(NamedTuple):
    """What a file says of its photo before it is decoded: its upright `size`, and its EXIF `orientation`.

    `is_plain` says that every training library reads the file as Flawsmith does.
    """

    size: tuple[int, int]
    orientation: int
    is_plain: bool


def read_header(file: Path) -> Header:
    """Read only the start of an image file, which is enough to refuse one of more than `MAX_PIXELS`."""
    with opened(file, str(file)) as image:
        orientation = _stated_orientation(image)
        swapped = orientation in (5, 6, 7, 8) and image.format != "TIFF"  # Pillow gives a TIFF's upright size
        size = image.size if swapped else image.size[::-1]
        eight_bits = image.mode in ("L", "RGB", "RGBA", "P") and not deep.is_deep_colour(image)
        is_plain = eight_bits and orientation not in _UPRIGHT and file.suffix.lower() in _COMMON_SUFFIXES
        return Header(size, orientation, is_plain)


def _stated_orientation(image: Image.Image) -> int:
    """The base class is asked, because a PNG's own method decodes the pixels."""
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


@cache
def _formats() -> list[str]:
    """Pillow would hand some other formats to an outside program, whatever the file is called."""
    known = Image.registered_extensions()
    return list(dict.fromkeys(known[suffix] for suffix in SUFFIXES if suffix in known))


@contextmanager
def opened(source: Path | io.BytesIO, name: str) -> Iterator[Image.Image]:
    """Open an image within the size limit, and report Pillow's errors as ones that a user can act on."""
    too_large = InputError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Crop or shrink it.")
    try:
        with Image.open(source, formats=_formats()) as image:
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
    if (plain := _plain_png(image, source)) is not None:
        return Photo(plain, profile=image.info.get("icc_profile"))
    deep_colour = deep.is_deep_colour(image)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if deep_colour:
        array = upright(deep.decode(source, alpha=image.mode == "RGBA"), orientation)
        same_colour_space = False
    else:
        image.load()  # which turns a TIFF upright and drops its tag, so the tag is read again
        array = upright(_pixel_values(image, name), image.getexif().get(ExifTags.Base.Orientation, 1))
        was_grey = Image.getmodebase(image.mode) == "L"
        still_grey = array.shape[2] == 1
        same_colour_space = was_grey == still_grey and image.mode != "CMYK"
    profile = image.info.get("icc_profile") if same_colour_space else None
    jpeg = Jpeg.of(image)
    if jpeg and orientation in _UPRIGHT:
        jpeg = jpeg.oriented(*_UPRIGHT[orientation])
    return Photo(array, _white(array), profile, orientation, jpeg)


def _plain_png(image: Image.Image, source: Path | io.BytesIO) -> NDArray[np.uint8] | None:
    """Decode an 8-bit grey or RGB PNG in under half of Pillow's time. Any other file gives None, and is Pillow's."""
    if image.format != "PNG" or image.mode not in _PLAIN_MODES or image.has_transparency_data:
        return None
    tiles = getattr(image, "tile", None)
    if not tiles or tiles[0][3] != image.mode:
        return None
    content = source.read_bytes() if isinstance(source, Path) else source.getvalue()
    if any(mark in content for mark in _MAY_BE_TURNED) or _stated_orientation(image) != 1:
        return None
    try:
        return np.asarray(kornia_rs.io.decode_image_png_u8(content, image.size[::-1], _PLAIN_MODES[image.mode]))
    except Exception:  # which is the class that kornia_rs raises
        return None  # Pillow forgives more, and says better what is wrong


def _white(array: NDArray[Any]) -> int:
    """Guess the value of full brightness. Industrial cameras store 10 or 12 bits in 16 without scaling them."""
    if array.dtype == np.uint8:
        return 255
    brighter = np.count_nonzero(array > _TWELVE_BITS)
    return _TWELVE_BITS if brighter <= max(array.shape[2], _HOT_PIXELS * array.size) else 65535


def _eight_bit_mode(image: Image.Image) -> str:
    if image.has_transparency_data:
        return "RGBA"
    return "L" if image.mode in ("1", "L") else "RGB"


def _pixel_values(image: Image.Image, name: str) -> NDArray[Any]:
    """Return an (H, W, C) array: of 16 bits for Pillow's integer and float modes, and of 8 bits for the others."""
    if not image.mode.startswith(("I", "F")):
        mode = _eight_bit_mode(image)
        if mode != image.mode:
            image = image.convert(mode)
        return np.atleast_3d(np.array(image))
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "F":
        values = (values * 65535).round()
    if not 0 <= values.min() <= values.max() <= 65535:
        raise InputError(f"{name} has signed or 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    return values.astype(np.uint16)


def upright(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Mirror and rotate an image array as its EXIF orientation says."""
    mirrored, turns = _UPRIGHT.get(orientation, (False, 0))
    if mirrored:
        array = array[:, ::-1]
    return np.ascontiguousarray(np.rot90(array, turns))


def rgb(pixels: Tensor) -> Tensor:
    """Return a three-channel view of the pixels: grey is repeated, and alpha is dropped."""
    return pixels[..., :3].expand(-1, -1, 3)


def planar(pixels: Tensor) -> Tensor:
    """Return the same pixels, stored a channel at a time. Arithmetic across channels is then several times as fast."""
    return pixels.permute(2, 0, 1).contiguous().permute(1, 2, 0)


def grey_of(pixels: Tensor) -> Tensor:
    """Return the (H, W) mean of red, green and blue."""
    red, green, blue = rgb(pixels).unbind(2)
    return (red + green + blue) / 3


def is_grey(pixels: Tensor) -> bool:
    """Return whether red, green and blue are equal in every pixel."""
    red, green, blue = rgb(pixels).unbind(2)
    return torch.equal(red, green) and torch.equal(green, blue)
