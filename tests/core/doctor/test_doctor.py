"""The doctor passes a sound model, and fails each kind of broken one."""

import comfy.model_management
import pytest
import torch
from models import filled, random
from PIL import Image

import flawsmith
from flawsmith.core.cli import main
from flawsmith.core.comfy import checkpoints
from flawsmith.core.comfy import sandbox as sandboxes
from flawsmith.core.doctor import device, drawing, gradient, inversion
from flawsmith.core.doctor.report import Finding, without_paths
from flawsmith.core.methods.o2mag import ago
from flawsmith.core.methods.o2mag.config import O2MAGConfig
from flawsmith.core.progress import Progress

CHECKS = ["Device and memory", "Inversion", "Gradient", "Sample defect", "Speed"]


@pytest.fixture
def one_timestep(monkeypatch):
    monkeypatch.setattr(gradient, "_TIMESTEPS", (500,))


def test_it_passes_the_sandbox_and_writes_a_report(tmp_path, capsys, monkeypatch, one_timestep):
    monkeypatch.setattr(drawing, "TRIES", 2)
    assert main(["doctor", "--checkpoint=sandbox", "--steps=5", "--ago-steps=1", f"--out={tmp_path}"]) == 0
    text = capsys.readouterr().out
    assert text == (tmp_path / "doctor" / "report.txt").read_text()
    assert [line[6:] for line in text.splitlines() if line.startswith("PASS")] == CHECKS
    assert "/" not in text
    with Image.open(tmp_path / "doctor" / "report.png") as picture:
        assert picture.height > 600  # the text, and two rows of panels


def test_random_weights_fail(monkeypatch):
    checkpoint = sandboxes.load()
    filled(checkpoint.model.model.diffusion_model)
    monkeypatch.setattr(drawing, "TRIES", 2)
    found = drawing.check_defect(drawing.draw(checkpoint, O2MAGConfig(steps=2, ago_steps=0), Progress()))
    assert not found.passed
    assert "0 of 2 tries" in found.detail
    assert "result" in found.panels


def test_inversion_fails_on_random_weights_that_predict_noise_as_sd15_does(sandbox, narrow, monkeypatch):
    window = inversion.defect_window(sandbox)[::4, ::4]  # the narrow model is slow at full size
    monkeypatch.setattr(inversion, "defect_window", lambda _: window)
    assert not inversion.check(sandbox._replace(model=narrow), 10, Progress()).passed


SPOILED = {
    "a quarter too small": lambda right: 0.75 * right,
    "noisy": lambda right: right + 0.6 * right.std() * random(0, *right.shape),
    "reversed": lambda right: -right,
    "zero": torch.zeros_like,
}


@pytest.mark.parametrize("spoil", SPOILED.values(), ids=SPOILED)
def test_a_spoiled_gradient_fails_even_the_widest_tolerance(sandbox, monkeypatch, one_timestep, spoil):
    true = ago.value_and_gradient

    def spoiled(*args):
        value, right = true(*args)
        return value, spoil(right)

    monkeypatch.setattr(ago, "value_and_gradient", spoiled)
    monkeypatch.setitem(gradient.TOLERANCES, torch.float32, max(gradient.TOLERANCES.values()))
    assert not gradient.check(sandbox, O2MAGConfig(), Progress()).passed


@pytest.mark.slow
def test_a_sound_gradient_passes_in_bf16_with_blocks_recomputed(monkeypatch, one_timestep):
    checkpoint = sandboxes.load()
    checkpoint.model.model.diffusion_model.to(torch.bfloat16).dtype = torch.bfloat16
    monkeypatch.setattr(comfy.model_management, "get_free_memory", lambda *_: 2**20)
    found = gradient.check(checkpoint, O2MAGConfig(), Progress())
    assert found.passed
    assert "bfloat16 weights" in found.detail
    assert "blocks recomputed" in found.detail


def test_a_full_device_and_a_slow_one_fail(sandbox, monkeypatch):
    monkeypatch.setattr(comfy.model_management, "get_free_memory", lambda *_: 2**20)
    assert not device.check(sandbox).passed
    assert not drawing.check_speed(drawing.Drawn(None, [], seconds=121), 50).passed


def test_a_crash_fails_its_own_check_and_gives_away_no_path(tmp_path, monkeypatch, sandbox, one_timestep):
    def crash(*_):
        (tmp_path / "Secret Client" / "model.bin").read_bytes()

    for module, name in ((inversion, "check"), (drawing, "draw")):
        monkeypatch.setattr(module, name, crash)
    monkeypatch.setattr(checkpoints, "load", lambda *_, **__: sandbox)
    file = tmp_path / "Secret Client" / "mine.safetensors"
    assert main(["doctor", f"--checkpoint={file}", "--cpu", f"--out={tmp_path}"]) == 1
    text = (tmp_path / "doctor" / "report.txt").read_text()
    assert "PASS  Gradient" in text
    assert "FileNotFoundError" in text
    assert "mine.safetensors" in text
    assert text.endswith("Failed: Inversion, Sample defect, Speed.\n")
    assert not any(private in text for private in ("Secret", "Client", "/", tmp_path.name))


def test_an_inpainting_model_is_told_what_to_use(inpainting):
    found = Finding.of(lambda: gradient.check(inpainting, O2MAGConfig(), Progress()))
    assert (found.passed, "needs a text-to-image checkpoint" in found.detail) == (False, True)


@pytest.mark.parametrize(
    "path",
    [
        r"C:\Users\Jo Doe\Doe Ltd\x.safetensors",
        r"'C:\\Users\\Jo Doe\\x'",
        r"\\doe-server\Jo\x",
        "/home/Jo/Doe Ltd/x",
        '"/Users/Jo O\'Doe/x"',
        "'Jo Doe/x'",
        "(~/Jo/Doe)",
    ],
)
def test_paths_of_every_system_are_left_out(path):
    text = without_paths(f"Cannot read {path} today")
    assert text.startswith("Cannot read ")
    assert "Jo" not in text
    assert "doe" not in text.lower()


def test_a_wrong_setting_is_refused_before_any_model_is_loaded(tmp_path):
    with pytest.raises(flawsmith.InputError, match="steps"):
        flawsmith.doctor(out=tmp_path, steps=1)
