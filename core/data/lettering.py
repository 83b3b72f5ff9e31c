"""Draws users' text, such as the names of defect types, in any script.

The font is DejaVu Sans, which comes with matplotlib, or else the installed font that has most of the text's characters.
A character that the font lacks is written as its code point, such as `U+5212`, and never as an empty box.
"""

import string
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

_ASCII = frozenset(string.ascii_letters + string.digits + string.punctuation)


def legible(text: str) -> tuple[str, Path]:
    """Return the text on one line, and a font file that can draw all of it. matplotlib takes that file as `font`."""
    characters = frozenset("".join(text.split()))
    font, lacking = _best_font(characters | _ASCII)
    spelled = "".join(f" U+{ord(character):04X} " if character in lacking else character for character in text)
    return " ".join(spelled.split()), font


def write(
    image: Image.Image,
    place: tuple[float, float],
    text: str,
    colour: str | tuple[int, int, int] = "white",
    size: int = 11,
    anchor: str = "la",
) -> None:
    """Draw one line of text on an image. `anchor` is Pillow's name for the point of the text that lies at `place`."""
    line, font = legible(text)
    ImageDraw.Draw(image).text(place, line, colour, _loaded(font, size), anchor)


@lru_cache(maxsize=16)
def _loaded(font: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(font), size)


@lru_cache(maxsize=256)
def _best_font(characters: frozenset[str]) -> tuple[Path, frozenset[str]]:
    """Return the font that lacks the fewest of these characters, and those that it lacks."""
    matplotlib = find_spec("matplotlib")  # which is slow to import, and is needed only for other characters
    assert matplotlib is not None
    default = Path(str(matplotlib.origin)).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"
    if characters <= _ASCII and default.exists():
        return default, frozenset()
    from matplotlib import get_data_path

    default = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    fonts = {default: _lacking(default, characters)}
    if fonts[default]:
        for file in _installed_fonts():
            with suppress(OSError, RuntimeError):  # it was removed or damaged after matplotlib listed it
                fonts[file] = _lacking(file, characters)
    return min(fonts.items(), key=lambda font: (len(font[1] & _ASCII), len(font[1])))


def _installed_fonts() -> list[Path]:
    """List the fonts, with upright ones of normal weight first. Last Resort is left out: its glyphs are the boxes."""
    from matplotlib.font_manager import fontManager

    fonts = sorted(fontManager.ttflist, key=lambda font: (font.style != "normal", font.weight != 400, font.fname))
    return [Path(font.fname) for font in fonts if "lastresort" not in font.name.lower().replace(" ", "")]


def _lacking(file: Path, characters: frozenset[str]) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    font = FT2Font(str(file))
    return frozenset(one for one in characters if not font.get_char_index(ord(one)))
