"""The shipped workflows, through a real server's /prompt."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from comfy_server import ROOT, serving, set_inputs
from PIL import Image

from flawsmith.dataset import samples
from flawsmith.nodes import NODES

WORKFLOWS = sorted(file.name for file in (ROOT / "workflows").glob("*.json"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


def on_the_sandbox(prompt):
    """The tests have no SD 1.5 weights, and both loaders have the same outputs."""
    for node in prompt.values():
        if node["class_type"] == "CheckpointLoaderSimple":
            inpainting = "inpainting" in node["inputs"]["ckpt_name"]
            node.update(class_type="FlawsmithSandboxLoader", inputs={"inpainting": inpainting})
    return prompt


@pytest.mark.parametrize("name", [name for name in WORKFLOWS if name != "folder_to_dataset.json"])
def test_a_workflow_makes_a_labelled_defect(server, name):
    prompt = set_inputs(on_the_sandbox(server.prompt_from(name)), steps=10, ago_steps=3, count=1)
    (image,), (label,) = server.saved_by(server.queue(prompt))
    change = np.abs(image - np.asarray(Image.open(samples.GOOD / "flawsmith_good_1.png"), int))
    assert np.unique(label).tolist() == [0, 255]
    assert change[label == 0].max() <= 1  # Save Image truncates
    assert change[label == 255].mean() > 20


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
    prompt = set_inputs(on_the_sandbox(server.prompt_from("driftremover.json")), steps=10)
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


def test_a_prompt_saved_with_release_0_1_still_runs(server):
    prompt = set_inputs(server.prompt_from("sandbox_try_out.json"), steps=10, ago_steps=1, count=1)
    for node in prompt.values():
        node["inputs"] = {
            key: value
            for key, value in node["inputs"].items()
            if key not in ("method", "token_steps", "preset", "check_labels")
        }
    assert all(server.saved_by(server.queue(prompt)))


def test_cancel_stops_ago_and_the_next_job_runs(server):
    prompt = set_inputs(server.prompt_from("sandbox_try_out.json"), steps=10, ago_steps=10_000, count=1)
    job = server.queue(prompt)
    server.wait_for(lambda: server.request("queue")["queue_running"], seconds=30)
    server.request("interrupt", {})
    assert server.result(job, seconds=30)["status"]["messages"][-1][0] == "execution_interrupted"
    assert all(server.saved_by(server.queue(set_inputs(prompt, ago_steps=1))))


def test_the_server_lists_every_node_and_workflow(server):
    assert {node.define_schema().node_id for node in NODES} <= server.request("object_info").keys()
    assert sorted(f"{name}.json" for name in server.request("workflow_templates")["flawsmith"]) == WORKFLOWS
    assert len(WORKFLOWS) == 6


@pytest.mark.parametrize("node", NODES)
def test_a_node_explains_itself(node):
    schema = node.define_schema()
    assert schema.node_id.startswith("Flawsmith")
    assert schema.description
    assert all(item.tooltip for item in [*schema.inputs, *schema.outputs])


IMPORT_CHECK = """
import asyncio, inspect, socket, sys
from flawsmith.host.start import start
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
