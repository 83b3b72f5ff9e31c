import pytest
import torch
from graph import execute

from flawsmith.core.errors import InputError
from flawsmith.nodes import LabelledGrid, SweepSetting


def test_values_come_as_floats_whole_numbers_and_labels():
    floats, whole, labels = execute(SweepSetting, name="seed", values=" 0.6,2  1e2,\n18446744073709551615,")
    assert floats[:3] == [0.6, 2, 100]
    assert whole == [1, 2, 100, 2**64 - 1]
    assert labels[:2] == ["seed 0.6", "seed 2"]


@pytest.mark.parametrize(
    ("values", "message"), [("", "1 to 64"), ("1 " * 65, "got 65"), ("1, two", "'two' is not"), ("nan", "'nan' is not")]
)
def test_bad_values_are_named(values, message):
    with pytest.raises(InputError, match=message):
        execute(SweepSetting, values=values)


@pytest.mark.parametrize(("batch", "across"), [(1, 2), (2, 4)])
def test_each_result_stands_under_its_label(batch, across):
    levels = [0.25, 0.5, 0.75, 1.0]
    images = [torch.tensor([level, 0.0, 0.0]).expand(batch, 30, 60, 3) for level in levels]
    (grid,), (other,) = (LabelledGrid.execute(images, [*labels], [100]).args[0] for labels in ("abcd", "abcX"))
    cells = [cell for row in grid.chunk(4 // across) for cell in row.chunk(across, dim=1)]
    for cell, level in zip(cells, levels, strict=True):
        assert int((cell - torch.tensor([level, 0, 0])).abs().amax(2).lt(0.01).sum()) == batch * 50 * 100
    rows, columns, _ = (grid != other).nonzero().T
    assert columns.min() >= grid.shape[1] * (across - 1) / across
    assert rows.min() >= grid.shape[0] / 2 * (across == 2)


def test_wrong_wiring_says_what_to_change():
    with pytest.raises(InputError, match="2 labels and 1 results"):
        LabelledGrid.execute([torch.zeros(1, 8, 8, 3)], ["a", "b"], [64])
    with pytest.raises(InputError, match="Make size smaller"):
        LabelledGrid.execute([torch.zeros(30, 8, 8, 3)], ["a"], [2048])
