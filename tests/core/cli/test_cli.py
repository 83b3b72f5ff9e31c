"""The flawsmith command, and run.py."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import folder_paths
import numpy as np
import pytest
from comfy_server import ROOT, import_file, run
from PIL import Image
from safetensors.torch import save_file
from shapes import box

from flawsmith.core.cli import main
from flawsmith.core.comfy import checkpoints
from flawsmith.core.data import samples
from flawsmith.core.methods.settings import O2MAGConfig


def arguments(out, **changes):
    options = {"defect": samples.DEFECT, "mask": samples.MASK, "good": samples.GOOD, "name": "rust", "count": 1}
    options |= {"seed": 3, "out": out, "checkpoint": "sandbox", "steps": 10, "ago-steps": 1} | changes
    return [
        "generate",
        "--cpu",
        "--lowvram",
        *(f"--{key}={value}" for key, value in options.items() if value is not None),
    ]


def test_generate_writes_a_dataset(tmp_path):
    good, out = tmp_path / "good parts", tmp_path / "out"
    good.mkdir()
    source = Image.open(next(samples.GOOD.iterdir()))
    source.convert("L").crop((0, 0, 384, 371)).save(good / "a grey.jpg")
    source.save(good / "b é.png")
    defect = shutil.copy(samples.DEFECT, good / "a defect.png")
    name = 'rust "flake"'
    assert main(arguments(out, good=good, defect=defect, count=2, name=name, object="washer")) == 0

    lines = [json.loads(line) for line in (out / "manifest.jsonl").read_text(encoding="utf-8").splitlines()]
    assert [(line["index"], line["good"], line["image"], line["mask"]) for line in lines] == [
        (0, "a grey.jpg", "images/00000.png", "masks/00000.png"),
        (1, "b é.png", "images/00001.png", "masks/00001.png"),
    ]
    for line in lines:
        assert (line["format_version"], line["defect"], line["seed"], line["steps"]) == (1, name, 3, 10)
        assert {field.name for field in fields(O2MAGConfig)} | {"focus", "object", "checkpoint"} <= line.keys()
        assert str(tmp_path) not in json.dumps(line)
        image, original, mask = map(Image.open, (out / line["image"], good / line["good"], out / line["mask"]))
        assert (image.size, image.mode, mask.size, mask.mode) == (original.size, original.mode, original.size, "L")
        assert np.unique(mask).tolist() == [0, 255]
        change = np.abs(np.asarray(image, int) - np.asarray(original, int))
        assert not change[np.asarray(mask) == 0].any()
        assert change[np.asarray(mask) == 255].mean() > 20
    assert Image.open(out / "contact_sheet.png").width > 1000


def test_driftremovers_samples_do_not_depend_on_the_count(tmp_path):
    options = {"method": "driftremover", "steps": None, "token-steps": 2}
    for count in (1, 2):
        assert main(arguments(tmp_path / str(count), count=count, **options)) == 0
    line = json.loads((tmp_path / "1" / "manifest.jsonl").read_text(encoding="utf-8"))
    assert (line["method"], line["inpainting"], line["steps"], line["guidance"]) == ("driftremover", True, 20, 3.5)
    assert (line["tokens"]["steps"], line["aar"]["repeats"]) == (2, 5)
    for name in (line["image"], line["mask"]):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": "empty.png"}, "empty.png is empty"),
        ({"mask": "narrow.png"}, "200 x 384, but its photo is 384 x 384"),
        ({"defect": "absent.png"}, "absent.png cannot be read"),
        ({"good": samples.DEFECT}, "no photo but the defect"),
        ({"good": "tiny.png"}, "tiny.png: The defect"),
        ({"allowed": "dot.png"}, "does not fit in the allowed region"),
        ({"shape": "masks"}, "needs masks of your own"),
        ({"start": 99_999, "count": 2}, "at most 100000"),
        ({"good": samples.GOOD / "flawsmith_good_1.png", "format": "yolo"}, "two different good photos"),
        ({"name": " "}, "defect word is empty"),
        ({"checkpoint": "sd16"}, "no checkpoint 'sd16'"),
        ({"checkpoint": "model.ckpt"}, "pickles"),
        ({"checkpoint": "other.safetensors"}, "cannot load"),
    ],
)
def test_bad_input_gets_a_clear_error_and_writes_nothing(tmp_path, monkeypatch, capsys, change, message):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (384, 384)).save("empty.png")
    Image.new("L", (200, 384), 255).save("narrow.png")
    Image.new("L", (9, 9)).save("tiny.png")
    Image.fromarray(box((384, 384), 50, 50, 6, 6).numpy()).save("dot.png")
    Path("model.ckpt").touch()
    save_file({}, "other.safetensors")
    assert main(arguments("out", **change)) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_used_folder_is_left_alone(tmp_path, capsys):
    (tmp_path / "manifest.jsonl").write_text("mine")
    assert main(arguments(tmp_path)) == 1
    assert "already holds manifest.jsonl" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.fixture
def checkpoint_folder(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.setitem(
        folder_paths.folder_names_and_paths, "checkpoints", ([str(tmp_path / "models")], {".safetensors"})
    )
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
    return tmp_path / "models"


def test_sd15_is_the_users_own_file_if_there_is_one(checkpoint_folder):
    file = checkpoint_folder / "SD1.5" / "v1-5-pruned-emaonly-fp16.safetensors"
    file.parent.mkdir()
    file.touch()
    assert checkpoints.locate("sd15") == checkpoints.locate("sd15", inpainting=True) == file


def test_driftremover_prefers_the_inpainting_checkpoint(checkpoint_folder):
    checkpoint_folder.mkdir(exist_ok=True)
    files = [checkpoint_folder / names[0] for names in (checkpoints.SD15_FILES, checkpoints.INPAINTING_FILES)]
    for file in files:
        file.touch()
    assert [checkpoints.locate("sd15", inpainting=wanted) for wanted in (False, True)] == files


def test_a_failed_download_is_an_error_and_not_the_sandbox(checkpoint_folder, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(checkpoint_folder.parent / "cache"))
    assert main(arguments(checkpoint_folder.parent / "out", checkpoint=None)) == 1
    assert "downloading it from Hugging Face failed" in capsys.readouterr().err
    assert not (checkpoint_folder.parent / "out").exists()


def test_run_py_needs_only_the_standard_library():
    result = subprocess.run([sys.executable, "-I", "-S", ROOT / "run.py", "--help"], capture_output=True, text=True)
    assert (result.returncode, "python run.py ui" in result.stdout) == (0, True)


def test_run_py_finds_the_users_host(tmp_path, monkeypatch):
    clone = tmp_path / "ComfyUI" / "custom_nodes" / "any name"
    clone.mkdir(parents=True)
    script = import_file(shutil.copy(ROOT / "run.py", clone))
    assert script.own_host() == Path(os.environ["COMFYUI_PATH"]).resolve()
    monkeypatch.setenv("COMFYUI_PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="no ComfyUI"):
        script.own_host()
    monkeypatch.delenv("COMFYUI_PATH")
    assert script.own_host() is None
    (tmp_path / "ComfyUI" / "comfy").mkdir()
    (tmp_path / "ComfyUI" / "comfy" / "sd.py").touch()
    assert script.own_host() == tmp_path / "ComfyUI"


def test_run_py_refuses_a_host_with_another_hash(tmp_path):
    (tmp_path / "host.whl").write_bytes(b"something else")
    with pytest.raises(SystemExit, match="not the pinned file"):
        run.unpack_host(tmp_path / "host.whl", tmp_path / "ComfyUI")
    assert not (tmp_path / "ComfyUI").exists()
