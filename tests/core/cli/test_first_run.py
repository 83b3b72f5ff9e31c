"""What a user is told, and spared, on the first run on their own machine."""

import itertools
import sys

import folder_paths
import pytest
import torch
from comfy_server import run
from safetensors.torch import save_file

import flawsmith
from flawsmith.core import progress
from flawsmith.core.api.common import load_checkpoint
from flawsmith.core.cli import main
from flawsmith.core.comfy import checkpoints, downloads, start
from flawsmith.core.comfy.model import is_inpainting, window_side
from flawsmith.core.data import samples


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """No checkpoint is installed, and downloads come from a folder. Returns what was asked for."""
    asked = []

    def download(repository, file, revision=None):
        asked.append((repository, file, revision))
        (tmp_path / "hub" / file).stat()
        return str(tmp_path / "hub" / file)

    (tmp_path / "models").mkdir()
    folders = [str(tmp_path / "models")], {".safetensors", ".ckpt"}
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "checkpoints", folders)
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
    monkeypatch.setattr(downloads, "hf_hub_download", download)
    monkeypatch.setattr(start, "has_gpu", lambda: False)
    return asked


def write_parts(folder, in_channels):
    """SD 1.5 in diffusers' layout, with only the few tensors by which ComfyUI tells what each file is."""
    unet = {"conv_in.weight": torch.ones(320, in_channels, 3, 3)}
    for block, layer in itertools.product(range(4), range(2)):
        unet[f"down_blocks.{block}.resnets.{layer}.norm2.bias"] = torch.zeros(min(320 << block, 1280))
        if block < 3:
            name = f"down_blocks.{block}.attentions.{layer}.transformer_blocks.0.attn2.to_k.weight"
            unet[name] = torch.zeros(320 << block, 768)
    text = {"text_model.final_layer_norm.weight": torch.ones(768)}
    vae = {
        "decoder.up_blocks.0.resnets.0.norm1.weight": torch.ones(512),
        "encoder.down_blocks.2.downsamplers.0.conv.weight": torch.zeros(512, 512, 3, 3),
        "decoder.conv_in.weight": torch.zeros(512, 4, 3, 3),
        "post_quant_conv.weight": torch.zeros(4, 4, 1, 1),
    }
    for part, tensors in zip(downloads.PARTS, (unet, text, vae), strict=True):
        file = folder / (part + downloads.HALF)
        file.parent.mkdir(parents=True)
        save_file({name: tensor.half() for name, tensor in tensors.items()}, file)


def command(out, *more):
    return ["generate", f"--dataset={samples.FOLDER}", "--count=1", f"--out={out}", *more]


def test_without_a_gpu_a_full_size_model_is_refused_before_any_download(hub, tmp_path, capsys):
    assert main(command(tmp_path / "out")) == 1
    said = capsys.readouterr().err
    assert all(words in said for words in ("no GPU", "--method paste", "driver", "--cpu"))
    assert not hub
    assert not (tmp_path / "out").exists()
    assert main(command(tmp_path / "out", "--checkpoint=sd16")) == 1
    assert "no checkpoint 'sd16'" in capsys.readouterr().err
    assert main(command(tmp_path / "out", "--cpu")) == 1
    assert hub == [(downloads.SD15_REPOSITORY, downloads.SD15_FILE, None)]


def test_a_build_without_cuda_is_told_where_to_get_one(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "pytorch.org/get-started/locally" in start.gpu_advice()


def test_generate_says_what_runs_where_and_how_long_it_takes_also_in_a_log(hub, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_REPORT", 0)
    assert main(command(tmp_path / "out", "--checkpoint=sandbox")) == 0
    said = capsys.readouterr()
    assert "Loaded sandbox, a text-to-image model. It runs on the CPU, in fp32." in said.out
    assert "Step 2 of 6. At this pace, about" in said.err


def test_a_log_gets_the_time_left_soon_and_then_seldom(capsys, monkeypatch):
    with progress.on_terminal() as counted:
        counted.expect(3600)
        monkeypatch.setattr(progress.time, "monotonic", lambda: 2.0 * counted.done)
        for _ in range(3600):
            counted.step()
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Step 6 of 3,600. At this pace, about 2 h 0 min left."
    assert 24 < len(lines) < 32


def test_the_inpainting_model_is_fetched_as_safetensors_although_another_sd15_is_there(hub, tmp_path):
    for name in (downloads.SD15_FILE, "sd-v1-5-inpainting.ckpt"):
        (tmp_path / "models" / name).touch()
    with pytest.raises(flawsmith.InputError, match=r"inpainting model is not among.*sd-v1-5-inpainting\.safetensors"):
        checkpoints.load("sd15", inpainting=True)
    write_parts(tmp_path / "hub", 9)
    said = []
    model, clip, vae = load_checkpoint("sd15", inpainting=True, cpu=True, log=said.append)
    assert is_inpainting(model)
    assert bool((model.model.diffusion_model.input_blocks[0][0].weight == 1).all())
    assert (window_side(model, vae), len(clip.tokenize("crack")["l"][0])) == (512, 77)
    assert "Loaded sd15, an inpainting model" in said[0]
    assert {(repository, revision) for repository, _, revision in hub} == {
        (downloads.INPAINTING_REPOSITORY, downloads.INPAINTING_REVISION)
    }
    assert all(file.endswith(".safetensors") for _, file, _ in hub)


def test_a_text_to_image_model_is_not_taken_for_inpainting_in_silence(hub, tmp_path, caplog):
    write_parts(tmp_path / "mine", 4)
    load_checkpoint(str(tmp_path / "mine"), inpainting=True, cpu=True)
    assert "This is a text-to-image model, where the paper uses an inpainting one" in caplog.text


def test_a_folder_of_pickles_is_not_opened(tmp_path):
    (tmp_path / "unet").mkdir()
    torch.save({}, tmp_path / "unet" / "diffusion_pytorch_model.bin")
    with pytest.raises(flawsmith.InputError, match=r"lacks unet.*pickles"):
        checkpoints.load(str(tmp_path))


@pytest.mark.parametrize(
    ("platform", "cards", "build"),
    [
        ("win32", "8.6, 581.29\n", "cu130"),
        ("win32", "8.6, 566.36\n", "cu126"),
        ("win32", "6.1, 581.29\n", "cu126"),
        ("win32", "12.0, 576.02\n8.6, 576.02\n", "cu130"),
        ("win32", "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n", ""),
        ("win32", "", ""),
        ("linux", "8.6, 581.29\n", ""),
    ],
)
def test_run_py_chooses_the_pytorch_that_suits_a_windows_card(monkeypatch, platform, cards, build):
    monkeypatch.setattr(run, "nvidia_cards", lambda: cards)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        index = run.cuda_index()
    assert index == (build and f"https://download.pytorch.org/whl/{build}")


@pytest.mark.parametrize("has_cuda", [False, True])
def test_run_py_installs_that_pytorch_first_and_keeps_one_that_has_cuda(tmp_path, monkeypatch, has_cuda):
    calls = []
    monkeypatch.setattr(run, "HOME", tmp_path)
    monkeypatch.setattr(run, "cuda_index", lambda: "INDEX")
    monkeypatch.setattr(run, "call", lambda *_: int(not has_cuda))
    monkeypatch.setattr(run, "pip", lambda *arguments: calls.append(arguments))
    (tmp_path / "installed.json").write_text("{}")
    for _ in range(2):
        run.prepare("generate")
    steps = [("uninstall", "--yes", "--quiet"), ("install", "--index-url", "INDEX")] * (not has_cuda)
    assert [call[:3] for call in calls] == [*steps, ("install", "-r", tmp_path / "requirements.txt")]


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for another Python is a link")
def test_run_py_turns_to_a_python_that_the_libraries_have_builds_for(tmp_path, monkeypatch):
    assert run.suitable_python() == [sys.executable]
    (tmp_path / "version").write_text("3.0")
    monkeypatch.setattr(run, "NEWEST_PYTHON_FILE", tmp_path / "version")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"need Python 3\.0"):
        run.suitable_python()
    (tmp_path / "python3.0").symlink_to(sys.executable)
    assert run.suitable_python() == ["python3.0"]
