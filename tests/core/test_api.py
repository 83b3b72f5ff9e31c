"""The Python API, and the paste method, which needs nothing but it."""

import inspect
import os
import re
import subprocess
import sys

import pytest
from comfy_server import ROOT
from jobs import contents

import flawsmith
from flawsmith.core.cli import main
from flawsmith.core.data import manifest, samples

WITHOUT_COMFYUI = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit("went online"))
import flawsmith
summary = flawsmith.generate(dataset=sys.argv[1], method="paste", count=2, format="yolo", out="made")
image, _ = flawsmith.remake("made", line=1, out="again.png")
assert image.read_bytes() == open("made/images/train/00000.png", "rb").read()
assert summary.made == 2 and summary.contact_sheet.exists() and "comfy" not in sys.modules
"""


def test_paste_needs_no_model_no_network_and_no_comfyui(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "COMFYUI_PATH"}
    command = [sys.executable, "-c", WITHOUT_COMFYUI, samples.FOLDER]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    line = next(manifest.lines(tmp_path / "made"))
    assert (line["method"], line["checkpoint"], line["model"]) == ("paste", None, None)


def test_the_api_and_the_command_make_the_same_files(tmp_path):
    options = {"dataset": str(samples.FOLDER), "method": "paste", "count": 2, "rotate": 10, "variety_tint": 0}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main(["generate", *flags, f"--out={tmp_path / 'command'}"]) == 0
    assert flawsmith.generate(**options, out=tmp_path / "api").made == 2
    assert contents(tmp_path / "api") == contents(tmp_path / "command")
    summary = flawsmith.generate(**options | {"count": 3}, out=tmp_path / "api")
    assert (summary.made, summary.existing, summary.rejected) == (1, 2, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bost": 3}, "no setting 'bost'"),
        ({"method": "copy"}, "no method 'copy'"),
        ({"format": "voc"}, "format must be one of auto, plain, mvtec, coco, yolo"),
        ({"count": 1.5}, "count must be a whole number"),
        ({"references": -1}, "references must be"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(tmp_path, options, message):
    with pytest.raises(flawsmith.InputError, match=message):
        flawsmith.generate(**{"dataset": samples.FOLDER, "method": "paste"} | options, out=tmp_path / "made")
    assert not any(tmp_path.iterdir())


def test_the_manual_names_every_argument():
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    for function in (flawsmith.generate, flawsmith.evaluate, flawsmith.remake):
        documented = re.findall(r"^ +(\w+): ", function.__doc__.partition("Returns:")[0], re.MULTILINE)
        assert set(documented) == set(inspect.signature(function).parameters)
        assert all(f"`{name}`" in page for name in documented if name != "settings")
