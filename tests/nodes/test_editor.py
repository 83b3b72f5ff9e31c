"""The shipped workflows in ComfyUI's real front end. The pack is the registry's archive, under another name."""

import numpy as np
import pytest
from comfy_server import RELEASE_0_3_0, WORKFLOWS, workflow
from editor import PACK
from PIL import Image
from playwright.sync_api import expect

from flawsmith.core.data import samples
from flawsmith.nodes import NODES

QUICK = {"steps": 10, "ago_steps": 3, "count": 1, "repeats": 1, "values": "1, 7.5"}
TEMPLATE_QUICK = QUICK | {"value": 10, "values": "0, 0.6", "token_steps": 1}
VERDICT_QUICK = {"steps": 2, "size": 64, "seeds": 2, "pretrained": False, "looks": False}
SET_DATASET_FOLDER = "text => app.graph.findNodesByType('FlawsmithGenerateDataset')[0].widgets[0].value = text"


def test_every_workflow_is_a_template_with_a_thumbnail(editor):
    dialog = editor.templates(PACK)
    for name in WORKFLOWS:
        thumbnail = dialog.get_by_alt_text(name.removesuffix(".json")).first
        dialog.get_by_text(name.removesuffix(".json")).first.scroll_into_view_if_needed()
        expect(thumbnail).to_have_js_property("naturalWidth", 400)
    assert len(WORKFLOWS) == 9
    dialog.get_by_text("paint_and_move").first.click()
    editor.page.wait_for_function("app.graph.nodes.some(node => node.title == 'Put it here')")
    assert editor.page.evaluate("app.canvas.ds.scale") >= 0.7


def test_searching_the_templates_for_defect_finds_them_all(editor):
    editor.close_dialogs()
    editor.page.get_by_role("button", name="Templates").first.click()
    dialog = editor.page.get_by_role("dialog")
    dialog.get_by_placeholder("Search").first.fill("defect")
    for name in WORKFLOWS:
        expect(dialog.get_by_text(name.removesuffix(".json")).first).to_be_attached()
    editor.close_dialogs()


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_opens_runs_and_shows_an_image(editor, name):
    editor.load(workflow(name))
    queued = editor.prompt()
    for key, node in editor.server.prompt_from(name).items():
        assert {name: queued[key]["inputs"][name] for name in node["inputs"]} == node["inputs"]
    editor.set_widgets(checkpoint="sandbox", **TEMPLATE_QUICK)
    if name == "defect_folder_to_dataset.json":
        editor.set_widgets(**VERDICT_QUICK, count=2)
        editor.page.evaluate(SET_DATASET_FOLDER, "from the template")  # 0.3.0's workflow writes to the default one
    images, labels = editor.server.saved_by(editor.run())
    editor.wait_for_picture(max(int(key) for key, node in queued.items() if node["class_type"] == saver(name)))
    if not name.endswith(("dataset.json", "setting.json", "side.json")):
        (image,), (label,) = images, labels
        change = np.abs(image - np.asarray(Image.open(samples.GOOD_PHOTO), int))
        assert np.unique(label).tolist() == [0, 255]
        assert change[label == 0].max() <= 1  # Save Image truncates
        assert change[label == 255].mean() > 20


@pytest.mark.parametrize("name", sorted(file.name for file in (RELEASE_0_3_0 / "workflows").iterdir()))
def test_a_workflow_saved_with_0_3_0_keeps_its_links_and_values_and_runs(editor, name):
    saved = workflow(name, RELEASE_0_3_0)
    editor.load(saved)
    queued = editor.prompt()
    sources = {link[0]: [str(link[1]), link[2]] for link in saved["links"]}
    for node in (node for node in saved["nodes"] if node["type"].startswith("Flawsmith")):
        values = (value for value in node.get("widgets_values", []) if value != "fixed")
        expected = {slot["name"]: next(values) for slot in node["inputs"] if "widget" in slot}
        expected |= {slot["name"]: sources[slot["link"]] for slot in node["inputs"] if slot["link"] is not None}
        assert expected.items() <= queued[str(node["id"])]["inputs"].items()
    editor.use_the_sandbox()
    editor.set_widgets(**QUICK)
    assert editor.server.result(editor.run(), seconds=240)["status"]["status_str"] == "success"


def saver(name):
    return "FlawsmithEvaluateDataset" if name == "defect_folder_to_dataset.json" else "SaveImage"


def test_a_saved_png_restores_its_graph(editor):
    editor.load(workflow("defect_sandbox_try_out.json"))
    editor.set_widgets(count=1, seed=1234, filename_prefix="restored")
    before = editor.prompt()
    editor.server.result(editor.run(), seconds=120)
    editor.page.evaluate("app.graph.clear()")
    editor.drop(min((editor.server.base / "output").glob("restored*.png")))
    editor.page.wait_for_function("app.graph.groups.length > 0")
    assert editor.prompt() == before


def test_every_node_has_a_help_page(editor):
    for schema in (node.define_schema() for node in NODES):
        page = editor.page.request.get(
            f"http://127.0.0.1:{editor.server.port}/extensions/{PACK}/docs/{schema.node_id}.md"
        )
        assert schema.description in page.text()
