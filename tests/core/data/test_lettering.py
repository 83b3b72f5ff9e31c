from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

from flawsmith.core.data import lettering
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sheet import labelled_grid, strip
from flawsmith.core.methods.driftremover.loss_plot import loss_plot


def line(text):
    image = Image.new("RGB", (200, 20))
    lettering.write(image, (2, 2), text)
    return image


BLACK = Photo(np.zeros((8, 8, 3), np.uint8))
DRAWINGS = {
    "line": line,
    "grid": lambda text: labelled_grid([(text, [BLACK])], 200).array,
    "sheet": lambda text: strip(None, BLACK, (BLACK, torch.ones(8, 8, dtype=torch.bool)), text),
    "loss": lambda text: loss_plot({text: [2.0, 1.0]}),
}


@pytest.mark.parametrize("draw", DRAWINGS.values(), ids=DRAWINGS)
@pytest.mark.parametrize("names", [("groß", "groж"), ("划痕", "裂纹")])
def test_different_names_look_different(draw, names):
    assert not np.array_equal(*(np.asarray(draw(name)) for name in names))


@pytest.mark.parametrize("name", ["Kratzer_groß", "трещина", "ρωγμή", "$x^2$ <b>", ""])
def test_european_scripts_need_no_installed_font(name):
    text, font = lettering.legible(name)
    assert (text, font.name) == (name, "DejaVuSans.ttf")


def test_another_font_is_found_for_what_dejavu_lacks():
    script_a = "\N{MATHEMATICAL SCRIPT CAPITAL A} 1"  # which matplotlib's STIX has
    text, font = lettering.legible(script_a)
    assert text == script_a
    assert font != Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def test_what_no_font_has_is_spelled_as_code_points():
    assert lettering.legible("pit\U000e0fff\udce9\n 2")[0] == "pit U+E0FFF U+DCE9 2"
