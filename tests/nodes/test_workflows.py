"""The shipped workflows, through a real server's /prompt."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from comfy_server import ROOT, WORKFLOWS, serving, set_inputs, workflow
from PIL import Image

from flawsmith.core.comfy.checkpoints import SD15_REPOSITORY
from flawsmith.core.data import samples
from flawsmith.nodes import NODES
from flawsmith.tools import manual


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


def on_the_sandbox(prompt, *, inpainting=False):
    """The tests have no SD 1.5 weights, and both loaders have the same outputs."""
    for node in prompt.values():
        if node["class_type"] == "CheckpointLoaderSimple":
            node.update(class_type="FlawsmithSandboxLoader", inputs={"inpainting": inpainting})
    return prompt


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_fits_the_schemas_and_is_laid_out(server, name):
    saved, prompt = workflow(name), server.prompt_from(name)
    assert any(node["type"] == "Note" for node in saved["nodes"])
    assert all(group["title"] for group in saved["groups"])
    for node in saved["nodes"]:
        (x, y), (width, height) = node["pos"], node["size"]
        boxes = [group["bounding"] for group in saved["groups"]]
        assert any(a <= x <= a + w - width and b <= y <= b + h - height for a, b, w, h in boxes), node["type"]
        if node["type"] == "CheckpointLoaderSimple":
            (offered,) = node["properties"]["models"]
            assert offered["name"] == prompt[str(node["id"])]["inputs"]["ckpt_name"]
            assert offered["url"] == f"https://huggingface.co/{SD15_REPOSITORY}/resolve/main/{offered['name']}"


@pytest.mark.parametrize("name", ["o2mag_stage_by_stage.json", "sweep_a_setting.json", "paint_and_move.json"])
def test_a_blank_mask_stops_a_workflow_before_any_long_work(server, name):
    prompt = set_inputs(on_the_sandbox(server.prompt_from(name)), steps=499, ago_steps=10_000, preset="paper")
    for node in prompt.values():
        if node["inputs"].get("image") == samples.TARGET_MASK.name:
            node["inputs"]["channel"] = "alpha"  # which the file lacks, so the host gives 64 x 64 zeros
        if node["inputs"].get("image") == "flawsmith_good_1_painted.png":
            node["inputs"]["image"] = samples.GOOD_PHOTO.name
    error = server.result(server.queue(prompt), seconds=30)["status"]["messages"][-1][1]
    assert "is empty. Paint a mask" in error["exception_message"]
    assert not {prompt[key]["class_type"] for key in error["executed"]} & {
        "FlawsmithDDIMInvert",
        "FlawsmithOptimizePrompt",
    }


def test_the_dataset_workflow_reads_a_folder_and_adds_to_its_own_output(server):
    shutil.copytree(samples.FOLDER, server.base / "input" / "my parts")
    prompt = set_inputs(on_the_sandbox(server.prompt_from("folder_to_dataset.json")), preset="fast", count=1)
    nodes = {node["class_type"]: node["inputs"] for node in prompt.values()}
    nodes["FlawsmithLoadDefectSet"]["folder"] = "my parts"
    out = server.base / "output" / nodes["FlawsmithGenerateDataset"]["folder"]
    for count in (1, 2):
        server.saved_by(server.queue(set_inputs(prompt, count=count)))
        assert len((out / "manifest.jsonl").read_text().splitlines()) == count
    shutil.copy(samples.DEFECT, server.base / "input" / "my parts" / "second.png")
    shutil.copy(samples.MASK, server.base / "input" / "my parts" / "second_mask.png")
    assert "other settings or photos (defects)" in str(server.result(server.queue(prompt), seconds=60)["status"])


def test_a_label_from_attention_survives_caching_and_requeueing(server):
    prompt = set_inputs(on_the_sandbox(server.prompt_from("driftremover.json"), inpainting=True), steps=10, repeats=1)
    ids = {node["class_type"]: key for key, node in prompt.items()}

    def label(seed, level):
        set_inputs(prompt, noise_seed=seed)[ids["FlawsmithAttentionToMask"]]["inputs"]["threshold"] = level
        job = server.queue(prompt)
        (found,) = server.saved_by(job)[1]
        messages = dict(server.result(job, seconds=1)["status"]["messages"])
        return found, ids["SamplerCustomAdvanced"] in messages["execution_cached"]["nodes"]

    first, _ = label(1, 0.5)
    other, _ = label(2, 0.5)
    tight, _ = label(1, 0.8)
    again, sampler_was_cached = label(1, 0.5)
    assert sampler_was_cached
    assert np.array_equal(again, first)
    assert not np.array_equal(other, first)
    assert 0 < tight.sum() < first.sum()


def test_cancel_stops_ago_and_the_next_job_runs(server):
    prompt = set_inputs(server.prompt_from("sandbox_try_out.json"), preset="paper", steps=10, ago_steps=10_000, count=1)
    job = server.queue(prompt)
    server.wait_for(lambda: server.request("queue")["queue_running"], seconds=30)
    server.request("interrupt", {})
    assert server.result(job, seconds=30)["status"]["messages"][-1][0] == "execution_interrupted"
    assert all(server.saved_by(server.queue(set_inputs(prompt, ago_steps=1))))


def test_the_server_lists_every_node(server):
    assert {node.define_schema().node_id for node in NODES} <= server.request("object_info").keys()


def test_the_sample_pictures_replace_no_file(tmp_path):
    (tmp_path / samples.DEFECT.name).write_text("mine")
    samples.copy_to(tmp_path)
    assert (tmp_path / samples.DEFECT.name).read_text() == "mine"
    painted = np.asarray(Image.open(tmp_path / "flawsmith_defect_painted.png"))
    assert np.array_equal(painted[..., 3] == 0, np.asarray(Image.open(samples.MASK)) > 0)


@pytest.mark.parametrize("node", NODES)
def test_a_node_explains_itself(node):
    schema = node.define_schema()
    assert schema.node_id.startswith("Flawsmith")
    assert schema.description
    assert all(item.tooltip for item in [*schema.inputs, *schema.outputs])


def test_the_help_pages_are_those_of_the_nodes():
    pages = manual.pages()
    assert {*(ROOT / "web" / "docs").iterdir()} < pages.keys()
    assert {file: file.read_text(encoding="utf-8") for file in pages} == pages, "Run: python run.py manual"


IMPORT_CHECK = """
import asyncio, inspect, socket, sys
from flawsmith.core.comfy.start import start
start(cpu=True)
import comfy_api.latest, nodes, torch

def definitions():
    modules = [module for name, module in sys.modules.items() if name.startswith("comfy.")]
    modules += [nodes, torch, torch.nn.functional]
    owners = modules + [value for module in modules for value in vars(module).values() if inspect.isclass(value)]
    return {(id(owner), key): value for owner in owners for key, value in vars(owner).items() if callable(value)}

before, connections = definitions(), []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and connections.append(event))
import flawsmith.nodes
after = definitions()
assert not connections and all(after[key] is value for key, value in before.items())
"""


def test_loading_the_pack_patches_nothing_and_downloads_nothing(tmp_path):
    result = subprocess.run([sys.executable, "-c", IMPORT_CHECK], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
