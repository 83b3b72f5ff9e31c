"""The mask editor, seeds and lists of saved files, in ComfyUI's real front end. They need `--editor`."""

import re

import numpy as np
import pytest
import torch
from comfy_server import workflow
from PIL import Image
from playwright.sync_api import expect
from safetensors.torch import save_file

from flawsmith.core.data import samples

SPOTS = [(272, 128), (100, 240)]  # rows and columns on the washer's face
PICTURE_ON_SCREEN = """title => {
    const node = app.graph.nodes.find(node => node.title === title);
    return app.canvasPosToClientPos([node.pos[0] + node.size[0] / 2, node.pos[1] + node.size[1] * 0.65]);
}"""
SEED_CONTROL = "id => app.graph.getNodeById(id).widgets.find(widget => widget.name === 'seed').linkedWidgets[0].value"
CHOICES = "id => app.graph.getNodeById(id).widgets[0].options.values"


@pytest.fixture(scope="session", autouse=True)
def asked_for(request):
    if not request.config.getoption("--editor"):
        pytest.skip("needs --editor")


def paint(editor, title, spots):
    """Open the mask editor on a node, clear it, scribble over each spot, and save."""
    page = editor.page
    page.wait_for_function("title => app.graph.nodes.find(node => node.title === title).imgs?.length", arg=title)
    page.mouse.click(*page.evaluate(PICTURE_ON_SCREEN, title), button="right")
    page.get_by_text(re.compile("Open in Mask ?Editor")).first.click()
    canvas = page.locator("#maskEditorCanvasContainer canvas").first
    expect(canvas).to_have_js_property("width", 384)
    page.wait_for_timeout(1000)  # while the dialog grows to its size
    page.get_by_role("button", name="Clear", exact=True).click()
    frame = canvas.bounding_box()
    for row, column in spots:
        stroke = [(column + right, row + down) for down in (-10, 0, 10) for right in (-12, 12)]
        points = np.array(stroke) * frame["width"] / 384 + (frame["x"], frame["y"])
        page.mouse.move(*points[0])
        page.mouse.down()
        for point in points[1:]:
            page.mouse.move(*point, steps=3)
        page.mouse.up()
    page.get_by_role("dialog").get_by_role("button", name="Save").click()
    page.get_by_role("dialog").wait_for(state="detached")  # after four uploads


def open_on_the_sandbox(editor, name):
    editor.load(workflow(f"defect_{name}.json"))
    editor.set_widgets(checkpoint="sandbox", steps=8, value=8, repeats=1, count=1)


@pytest.mark.parametrize(
    ("name", "title"), [("paint_and_move", "Put it here"), ("driftremover", "Paint where it goes")]
)
def test_each_spot_painted_in_the_mask_editor_gets_its_own_defect(editor, name, title):
    open_on_the_sandbox(editor, name)
    paint(editor, title, SPOTS)
    (image,), (label,) = editor.server.saved_by(editor.run())
    marked = label[..., 0] > 0
    near = [np.s_[row - 30 : row + 30, column - 30 : column + 30] for row, column in SPOTS]
    assert all(marked[box].sum() > 100 for box in near)
    assert sum(marked[box].sum() for box in near) == marked.sum()
    assert np.abs(image - np.asarray(Image.open(samples.GOOD_PHOTO), int))[~marked].max() <= 1


@pytest.mark.parametrize("title", ["Defect photo", "The defect's mask file"])
def test_paint_takes_the_place_of_a_mask_file(editor, title):
    open_on_the_sandbox(editor, "o2mag_one_node")
    paint(editor, title, SPOTS[:1])
    prompt = {key: node for key, node in editor.prompt().items() if "Mask" in node["class_type"]}
    (photo,) = (key for key, node in prompt.items() if node["class_type"] == "FlawsmithLoadPhotoAndMask")
    (shown,) = (key for key, node in prompt.items() if node["class_type"] == "MaskToImage")
    prompt[shown]["inputs"]["mask"] = [photo, 1]
    for kind, source in (("image", photo), ("label", shown)):
        prompt[kind] = {"class_type": "SaveImage", "inputs": {"images": [source, 0], "filename_prefix": kind}}
    (image,), (mask,) = editor.server.saved_by(editor.server.queue(prompt))
    assert np.abs(np.argwhere(mask[..., 0]).mean(0) - SPOTS[0]).max() < 4
    assert np.abs(image - np.asarray(Image.open(samples.DEFECT), int)).max() <= 1


@pytest.mark.parametrize("node", ["LearnDefectToken", "OptimizePrompt"])
def test_long_work_that_is_added_by_hand_keeps_its_seed(editor, node):
    editor.clear()
    assert editor.page.evaluate(SEED_CONTROL, editor.add(node, (100, 100))) == "fixed"


def test_a_refresh_lists_a_newly_saved_prompt(editor):
    editor.clear()
    node = editor.add("LoadPrompt", (100, 100))
    save_file({"context": torch.ones(1, 77, 64)}, editor.server.base / "output" / "new.safetensors")
    editor.page.evaluate("app.refreshComboInNodes()")
    assert editor.page.evaluate(CHOICES, node)[0] == "new.safetensors"
