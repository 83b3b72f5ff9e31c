from types import SimpleNamespace

import pytest
import torch
from comfy_extras.nodes_custom_sampler import CFGGuider
from graph import execute

import nodes as comfyui_nodes
from flawsmith.core.data import sheet
from flawsmith.core.errors import InputError
from flawsmith.nodes import DualAttentionEnhancement, LabelledGrid, SweepSetting


def test_values_come_as_floats_whole_numbers_and_labels():
    floats, whole, labels = execute(SweepSetting, name="seed", values=" 0.6,2  1e2,\n18446744073709551615,")
    assert floats[:3] == [0.6, 2, 100]
    assert whole == [1, 2, 100, 2**64 - 1]
    assert labels[:2] == ["seed 0.6", "seed 2"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("", "1 to 64"),
        ("1 " * 65, "got 65"),
        ("1, two", "'two' is not"),
        ("nan", "'nan' is not"),
        ("1,5", "one number or two"),
        ("0,5, 1", "one number or two"),
    ],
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


def test_a_close_up_shows_only_the_area_round_its_mask():
    image = torch.zeros(1, 300, 300, 3)
    image[0, 90:130, 190:230, 0] = 1
    mask = torch.zeros(1, 300, 300)
    mask[0, 100:120, 200:220] = 1
    (grid,) = execute(LabelledGrid, images=image, labels="a", size=80, close_up=mask)
    assert int((grid[0] == torch.tensor([1, 0, 0])).all(2).sum()) == 80 * 80


@pytest.mark.parametrize(
    ("enhance", "guide", "expected"),
    [
        ({"temperature": ["sweep", 0]}, {}, ["temperature 0.6", "temperature 1.5", "temperature 2"]),
        ({"temperature": ["sweep", 0]}, {"cfg": ["sweep", 0]}, ["temperature and cfg 0.6"]),
        ({"temperature": ["sweep", 0]}, {"cfg": ["sweep", 1]}, ["temperature 0.6, cfg 1"]),
        ({"boost": ["other", 0]}, {"cfg": ["sweep", 0]}, ["cfg 0.6, boost 5", "cfg 1.5, boost 9", "cfg 2, boost 9"]),
        ({"temperature": ["passed", 0]}, {}, ["temperature 0.6"]),
    ],
)
def test_the_labels_say_what_really_varied(monkeypatch, enhance, guide, expected):
    """The sweep is still called cfg, and it also feeds a node that these images do not come from."""
    graph = {
        "sweep": ("FlawsmithSweepSetting", {"name": "cfg", "values": "0.6, 1.5, 2"}),
        "other": ("FlawsmithSweepSetting", {"name": "", "values": "5, 9"}),
        "passed": ("PrimitiveFloat", {"value": ["sweep", 0]}),
        "enhance": ("DAE", enhance),
        "guide": ("CFGGuider", {"model": ["enhance", 0], **guide}),
        "elsewhere": ("CFGGuider", {"cfg": ["sweep", 0]}),
        "grid": ("FlawsmithLabelledGrid", {"images": ["guide", 0], "labels": ["sweep", 2]}),
    }
    prompt = {key: {"class_type": kind, "inputs": inputs} for key, (kind, inputs) in graph.items()}
    monkeypatch.setitem(comfyui_nodes.NODE_CLASS_MAPPINGS, "DAE", DualAttentionEnhancement)
    monkeypatch.setitem(comfyui_nodes.NODE_CLASS_MAPPINGS, "CFGGuider", CFGGuider)
    monkeypatch.setattr(LabelledGrid, "hidden", SimpleNamespace(prompt=prompt, unique_id="grid"))
    drawn, draw = [], sheet.labelled_grid
    monkeypatch.setattr(sheet, "labelled_grid", lambda runs, side: drawn.extend(runs) or draw(runs, side))
    labels = execute(SweepSetting, **graph["sweep"][1])[2]
    execute(LabelledGrid, images=[torch.zeros(1, 8, 8, 3)] * 3, labels=labels)
    assert [label for label, _ in drawn][: len(expected)] == expected
