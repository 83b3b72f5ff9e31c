import time

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from flawsmith.core.data.instances import instances


def filled(found):
    image = Image.new("1", found.size[::-1])
    ImageDraw.Draw(image).polygon(found.polygon().astype(int).ravel().tolist(), fill=1, outline=1)
    return np.array(image)


@pytest.mark.parametrize("holes", [False, True])
def test_thousands_of_specks_or_holes_make_one_polygon_quickly(holes):
    specks = np.kron(np.ones((48, 48), bool), np.pad(np.ones((3, 3), bool), 2))
    label = specks ^ holes
    (found,) = instances(torch.from_numpy(label))
    start = time.process_time()
    drawn = filled(found)
    assert time.process_time() - start < 3  # joining them one at a time takes minutes
    assert drawn[label].all()
    assert not ndimage.binary_erosion(drawn & ~label, np.ones((2, 2))).any()  # bridges are lines
    assert (drawn & ~label).sum() <= 4 * (48**2 - 1)  # and each spans one gap


@pytest.mark.parametrize("count", [2, 3, 4, 50])
@pytest.mark.parametrize("step", [(0, 4), (4, 0), (4, 4)])
def test_dots_in_a_line_are_joined_along_it(count, step):
    label = torch.zeros(200, 200, dtype=torch.bool)
    label[torch.arange(count) * step[0], torch.arange(count) * step[1]] = True
    (found,) = instances(label)
    drawn = filled(found)
    assert drawn[label].all()
    assert drawn.sum() == 4 * (count - 1) + 1
