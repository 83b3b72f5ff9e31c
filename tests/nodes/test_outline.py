import pytest
import torch
from graph import execute
from shapes import box, speckle

from flawsmith.core.errors import InputError
from flawsmith.nodes.outline import OutlineBoxes

SIZE = 64, 96
ROWS, COLUMNS = torch.meshgrid(*map(torch.arange, SIZE), indexing="ij")
SPOTS = torch.stack([(ROWS - 30).abs() + (COLUMNS - column).abs() < 12 for column in (25, 70)])
BOXES = torch.stack([box(SIZE, 16, column - 14, 29, 29) for column in (25, 70)])
PHOTO = (speckle(SIZE) - 0.3 * SPOTS.any(0)[..., None])[None]
BOTH, NEITHER = BOXES.any(0), torch.zeros(SIZE, dtype=torch.bool)


@pytest.mark.parametrize(
    ("photos", "boxes", "expected"),
    [
        (1, [BOTH], [SPOTS.any(0)]),
        (1, [*BOXES], [*SPOTS]),
        (2, [BOXES[0]], [SPOTS[0]] * 2),
        (2, [BOXES[1], NEITHER], [SPOTS[1], NEITHER]),
    ],
)
def test_each_box_gets_its_defects_outline(photos, boxes, expected):
    inputs = {"photo": PHOTO.repeat(photos, 1, 1, 1), "boxes": torch.stack(boxes).float()}
    (masks,) = execute(OutlineBoxes, **inputs, outliner="threshold")
    assert set(masks.unique().tolist()) == {0, 1}
    for mask, spots in zip(masks, expected, strict=True):
        assert (mask.bool() ^ spots).sum() <= 0.25 * spots.sum()


@pytest.mark.parametrize(
    ("boxes", "message"),
    [(NEITHER, "boxes is empty"), (BOTH[:40], "96 x 40"), ((ROWS % 2 + COLUMNS % 2) == 0, "1536 patches")],
)
def test_wrong_boxes_say_what_to_change(boxes, message):
    with pytest.raises(InputError, match=message):
        execute(OutlineBoxes, photo=PHOTO, boxes=boxes[None].float(), outliner="threshold")
