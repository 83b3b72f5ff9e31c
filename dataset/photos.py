"""Reading and writing photos. Pixels are (H, W, C) floats in [0, 1], with 1, 3 or 4 channels."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..errors import InputError

MAX_PIXELS = 120_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


@dataclass(frozen=True, eq=False)
class Photo:
    """`white` and `profile` let a changed copy be saved at the original's depth and in its colour space."""

    pixels: Tensor
    white: int = 255
    profile: bytes | None = None

    def image(self) -> Image.Image:
        levels = (self.pixels * self.white).round_().squeeze(2).numpy()
        return Image.fromarray(levels.astype(np.uint8 if self.white == 255 else np.uint16))


def open_image(file: Path) -> Image.Image:
    """The decoded image, turned upright as a viewer shows it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit follows
            image = Image.open(file)
        with image:
            if image.width * image.height <= MAX_PIXELS:
                return ImageOps.exif_transpose(image)
    except Image.DecompressionBombError:
        pass
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{file} cannot be read as an image ({error}). Give a whole PNG, JPEG, BMP or TIFF."
        ) from error
    raise InputError(f"{file} is over the limit of {MAX_PIXELS // 10**6} megapixels. Crop or shrink it.")


def read_photo(file: Path) -> Photo:
    image = open_image(file)
    if image.mode in ("I", "F"):
        raise InputError(f"{file} has signed or 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    white = 65535 if image.mode.startswith("I;16") else 255
    mode = image.mode
    if white == 255:
        mode = "RGBA" if image.has_transparency_data else "L" if mode in ("1", "L") else "RGB"
    same_space = Image.getmodebase(mode) == Image.getmodebase(image.mode) and image.mode != "CMYK"
    levels = np.atleast_3d(np.asarray(image if mode == image.mode else image.convert(mode))).astype(np.float32)
    return Photo(torch.from_numpy(levels).div_(white), white, image.info.get("icc_profile") if same_space else None)


def list_photos(path: Path) -> list[Path]:
    """The file itself, or a folder's photos by name. Hidden files are not photos."""
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")]
    if not files:
        raise InputError(f"{path} holds no photos ({', '.join(SUFFIXES)}). Give the folder that they are directly in.")
    return sorted(files, key=lambda file: file.name)


def rgb(pixels: Tensor) -> Tensor:
    """A three-channel view, without alpha."""
    return pixels[..., :3].expand(-1, -1, 3)


def is_grey(pixels: Tensor) -> bool:
    red, green, blue = rgb(pixels).unbind(2)
    return torch.equal(red, green) and torch.equal(green, blue)
