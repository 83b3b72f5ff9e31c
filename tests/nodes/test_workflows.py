"""The shipped workflows, through a real server's /prompt."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from comfy_server import ROOT, WORKFLOWS, is_typed, serving, set_inputs, workflow
from PIL import Image
from shapes import box

from flawsmith.core.data import manifest, samples
from flawsmith.nodes import NODES
from flawsmith.tools import manual

PAINTED = ["o2mag_stage_by_stage", "o2mag_with_apo_and_attention", "driftremover", "sweep_a_setting", "paint_and_move"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("server")
    (base / "models" / "checkpoints").mkdir(parents=True)
    (base / "models" / "checkpoints" / "broken.safetensors").write_text("no weights")
    with serving(base) as server:
        yield server


def on_the_sandbox(server, name, /, **values):
    """The tests have no SD 1.5 weights."""
    return set_inputs(server.prompt_from(f"defect_{name}.json"), checkpoint="sandbox", **values)


def ids_by_type(prompt):
    return {node["class_type"].removeprefix("Flawsmith"): key for key, node in prompt.items()}


def failure(server, prompt):
    """The message with which a prompt fails, and the types of the nodes that ran before that."""
    kind, error = server.result(server.queue(prompt), seconds=60)["status"]["messages"][-1]
    assert kind == "execution_error"
    return error["exception_message"], {prompt[key]["class_type"] for key in error["executed"]}


def cached(server, prompt):
    """Run a prompt, and return the ids of the nodes that did not have to run."""
    server.saved_by(job := server.queue(prompt))
    return set(dict(server.result(job, seconds=1)["status"]["messages"])["execution_cached"]["nodes"])


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_fits_the_schemas_and_opens_whole_and_readable(server, name):
    saved, prompt = workflow(name), server.prompt_from(name)
    assert any(node["type"] == "Note" for node in saved["nodes"])
    assert all(group["title"] for group in saved["groups"])
    boxes = [group["bounding"] for group in saved["groups"]]
    for node in saved["nodes"]:
        (x, y), (width, height) = node["pos"], node["size"]
        assert any(a <= x <= a + w - width and b <= y <= b + h - height for a, b, w, h in boxes), node["type"]
    scale, (right, down) = saved["extra"]["ds"]["scale"], saved["extra"]["ds"]["offset"]
    assert scale >= 0.7
    assert all((a + w + right) * scale <= 1600 and (b + h + down) * scale <= 900 for a, b, w, h in boxes)
    # Later front ends ignore that view, and fit the graph into three quarters of the window. Text ends below 0.57.
    assert all((a + w) * 0.6 <= 0.75 * 1600 and (b + h) * 0.6 <= 0.75 * 900 for a, b, w, h in boxes)
    types = [node["class_type"] for node in prompt.values()]
    assert types.count("FlawsmithLoadModel") == 1
    assert not {"CheckpointLoaderSimple", "LoadImageMask"} & set(types)


@pytest.mark.parametrize("name", WORKFLOWS)
def test_each_word_step_count_and_folder_is_typed_once(server, name):
    nodes = server.prompt_from(name).values()
    typed = [value for node in nodes for key, value in node["inputs"].items() if key != "image" and is_typed(value)]
    for word in ("rust", "washer", "flawsmith_washers", "flawsmith/dataset"):
        assert sum(bool(re.search(rf"\b{word}\b", str(value))) for value in typed) <= 1
    inversions = [node["inputs"]["steps"] for node in nodes if node["class_type"] == "FlawsmithDDIMInvert"]
    assert not any(map(is_typed, inversions))


@pytest.mark.parametrize("name", PAINTED)
def test_an_unpainted_target_stops_a_workflow_before_any_long_work(server, name):
    prompt = on_the_sandbox(server, name, steps=499, ago_steps=10_000, preset="paper")
    message, ran = failure(server, with_target(prompt, samples.GOOD_PHOTO.name))
    assert "is empty. Paint a mask" in message
    assert not ran & {"FlawsmithDDIMInvert", "FlawsmithOptimizePrompt", "FlawsmithLearnDefectToken"}


def with_target(prompt, file):
    (node,) = (node for node in prompt.values() if node["inputs"].get("image") == "flawsmith_good_1_painted.png")
    node["inputs"]["image"] = file
    return prompt


@pytest.fixture(scope="module")
def two_spots(server):
    """A good photo with two spots painted on it, as the mask editor saves it, and those spots."""
    spots = [box((384, 384), 250, 100, 44, 44).numpy(), box((384, 384), 80, 220, 44, 44).numpy()]
    with Image.open(samples.GOOD_PHOTO) as photo:
        photo.putalpha(Image.fromarray(~(spots[0] | spots[1])))
        (server.base / "input" / "clipspace").mkdir()
        photo.save(server.base / "input" / "clipspace" / "two.png")
    return "clipspace/two.png [input]", spots


def test_each_painted_spot_gets_its_own_defect_in_a_stage_graph(server, two_spots):
    file, spots = two_spots
    prompt = with_target(on_the_sandbox(server, "o2mag_stage_by_stage", steps=0, value=4), file)
    (image,), (label,) = server.saved_by(server.queue(prompt))
    marked = label[..., 0] > 0
    assert all(marked[spot].mean() > 0.1 for spot in spots)
    assert not marked[~(spots[0] | spots[1])].any()
    assert np.abs(image - np.asarray(Image.open(samples.GOOD_PHOTO), int))[~marked].max() <= 1


def test_a_sweep_is_not_paired_off_with_spots(server, two_spots):
    prompt = with_target(on_the_sandbox(server, "o2mag_stage_by_stage", value=2, steps=0), two_spots[0])
    prompt["sweep"] = {"class_type": "FlawsmithSweepSetting", "inputs": {"name": "", "values": "1, 2"}}
    prompt[ids_by_type(prompt)["CFGGuider"]]["inputs"]["cfg"] = ["sweep", 0]
    for focus in (node for node in prompt.values() if node["class_type"] == "FlawsmithFocusOnDefect"):
        focus["inputs"]["zoom"] = 1.0  # so that it is not cached
    assert "2 separate spots" in failure(server, prompt)[0]


def test_the_whole_photos_mask_is_refused_where_a_windows_belongs(server):
    prompt = on_the_sandbox(server, "o2mag_stage_by_stage", value=2, steps=0)
    ids = ids_by_type(prompt)
    prompt[ids["BackgroundSampler"]]["inputs"]["target_mask"] = prompt[ids["PasteBack"]]["inputs"]["mask"]
    assert "target_mask is the whole photo's mask" in failure(server, prompt)[0]


@pytest.mark.parametrize(
    ("name", "output", "values", "message"),
    [
        ("boost", 0, "5, 0", "boost must be from 1.0 to 10000.0, but is given 0.0"),
        ("steps", 1, "5, 0", "steps must be from 2"),
        ("seed", 1, "5, -1", "seed must be from 0"),
    ],
)
def test_a_sweep_is_checked_before_anything_is_sampled_even_if_it_was_only_rewired(
    server, name, output, values, message
):
    prompt = on_the_sandbox(server, "sweep_a_setting", values=values)
    ids = ids_by_type(prompt)
    sweep = {ids["SweepSetting"]: prompt[ids["SweepSetting"]]}
    cached(server, sweep | {"shown": {"class_type": "PreviewAny", "inputs": {"source": [ids["SweepSetting"], 2]}}})
    prompt[ids["O2MAGSettings"]]["inputs"]["seeded_start"] = 0.6
    prompt[ids["SynthesizeDefects" if name == "seed" else "O2MAGSettings"]]["inputs"][name] = [*sweep, output]
    kind, error = server.result(server.queue(prompt), seconds=60)["status"]["messages"][-1]
    assert (kind, error["node_type"]) in {
        ("execution_error", f"Flawsmith{one}") for one in ("LabelledGrid", "SweepSetting")
    }
    assert message in error["exception_message"]


def test_any_linked_number_is_held_to_its_range(server):
    prompt = on_the_sandbox(server, "o2mag_stage_by_stage", value=2)
    prompt["seed"] = {"class_type": "PrimitiveInt", "inputs": {"value": -1}}
    prompt[ids_by_type(prompt)["OptimizePrompt"]]["inputs"]["seed"] = ["seed", 0]
    assert "seed must be from 0" in failure(server, prompt)[0]


def test_a_new_strength_samples_nothing_again(server):
    prompt = on_the_sandbox(server, "methods_side_by_side", count=1, steps=4, token_steps=0)
    ids = ids_by_type(prompt)
    server.saved_by(job := server.queue(prompt))
    (said,) = server.result(job, seconds=1)["outputs"][ids["CompareMethods"]]["text"]
    assert re.findall(r"Drawn by (\w+)", said) == ["O2MAG", "DriftRemover", "Paste"]
    assert ids["CompareMethods"] in cached(server, set_inputs(prompt, strength=0.5))


def test_paste_does_not_load_the_model_that_is_connected(server):
    prompt = set_inputs(server.prompt_from("defect_paint_and_move.json"), checkpoint="broken.safetensors")
    assert all(server.saved_by(server.queue(set_inputs(prompt, method="paste"))))
    assert "cannot load" in failure(server, set_inputs(prompt, method="o2mag"))[0]


def test_the_dataset_workflow_reads_a_folder_and_adds_to_its_own_output(server):
    shutil.copytree(samples.FOLDER, server.base / "input" / "my parts")
    prompt = on_the_sandbox(server, "folder_to_dataset", method="o2mag", preset="fast", count=1)
    del prompt[ids_by_type(prompt)["EvaluateDataset"]]
    nodes = {node["class_type"]: node["inputs"] for node in prompt.values()}
    nodes["FlawsmithLoadDefectSet"]["folder"] = "my parts"
    out = server.base / "output" / nodes["FlawsmithGenerateDataset"]["folder"]
    for count in (1, 2):
        server.saved_by(server.queue(set_inputs(prompt, count=count)))
        assert len((out / "manifest.jsonl").read_text().splitlines()) == count
    shutil.copy(samples.DEFECT, server.base / "input" / "my parts" / "second.png")
    shutil.copy(samples.MASK, server.base / "input" / "my parts" / "second_mask.png")
    assert "other settings or photos (other real defects)" in str(
        server.result(server.queue(prompt), seconds=60)["status"]
    )


def test_the_dataset_workflow_leaves_enough_real_defects_for_a_verdict(server):
    nodes = {
        node["class_type"]: node["inputs"] for node in server.prompt_from("defect_folder_to_dataset.json").values()
    }
    source = nodes["FlawsmithLoadDefectSet"]
    real_defects = len(list((server.base / "input" / source["folder"]).rglob("*_mask.png")))
    assert 0 < source["references"] <= real_defects - 5
    assert nodes["FlawsmithGenerateDataset"]["method"] == "paste"  # so it needs no choice and no checkpoint


def test_a_samples_origin_reaches_save_dataset_through_the_host(server):
    """Seed 1 moves the second good photo, which is the one on the validation side."""
    widgets = {"flip_horizontal": True, "flip_vertical": True, "shift": 0.05, "rotate": 180, "seed": 1}
    source = {"folder": "", "good_folder": "", "defect": "rust", "types": "", "references": 0}
    export = {"defect": "rust", "folder": "traced", "format": "plain", "validation": 0.2, "object": "washer"}
    prompt = on_the_sandbox(server, "sandbox_try_out", method="paste", count=1)
    ids = ids_by_type(prompt)
    drawn = {"images": [ids["SynthesizeDefects"], 0], "labels": [ids["SynthesizeDefects"], 1]}
    for key, kind, inputs in [
        ("set", "LoadDefectSet", source),
        ("moved", "AugmentPhotos", widgets | {"defect_set": ["set", 0]}),
        ("save", "SaveDataset", export | drawn | {"good_photos": [ids["SamplePhotos"], 2]}),
    ]:
        prompt[key] = {"class_type": f"Flawsmith{kind}", "inputs": inputs}
    prompt[ids["SynthesizeDefects"]]["inputs"]["good_photos"] = ["moved", 1]
    cached(server, prompt)
    (line,) = manifest.lines(server.base / "output" / "traced")
    assert (line["good"], line["split"]) == ("good photo 2", "val")


def test_a_deleted_token_is_written_again_and_is_otherwise_cached(server):
    prompt = on_the_sandbox(server, "driftremover", steps=1, name="kept")
    ids = ids_by_type(prompt)
    prompt = {
        key: node for key, node in prompt.items() if "Load" in node["class_type"] or "Learn" in node["class_type"]
    }
    assert [ids["LearnDefectToken"] in cached(server, prompt) for _ in range(2)] == [False, True]
    (file,) = server.base.rglob("kept.safetensors")
    file.unlink()
    assert [ids["LearnDefectToken"] in cached(server, prompt) for _ in range(2)] == [False, True]
    assert file.exists()


def test_a_deleted_prompt_is_written_again_and_its_name_can_be_linked(server):
    prompt = {
        "model": {"class_type": "FlawsmithLoadModel", "inputs": {"checkpoint": "sandbox", "inpainting": False}},
        "text": {"class_type": "CLIPTextEncode", "inputs": {"clip": ["model", 1], "text": "rust"}},
        "save": {"class_type": "FlawsmithSavePrompt", "inputs": {"positive": ["text", 0], "name": "mine"}},
        "load": {"class_type": "FlawsmithLoadPrompt", "inputs": {"name": ["save", 0]}},
        "copy": {"class_type": "FlawsmithSavePrompt", "inputs": {"positive": ["load", 0], "name": "copy"}},
    }
    for _ in range(2):
        cached(server, prompt)
        (server.base / "output" / "mine.safetensors").unlink()


def test_a_label_from_attention_survives_caching_and_requeueing(server):
    prompt = on_the_sandbox(server, "driftremover", steps=10, repeats=1)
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
    prompt = set_inputs(
        server.prompt_from("defect_sandbox_try_out.json"), preset="paper", steps=10, ago_steps=10_000, count=1
    )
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
