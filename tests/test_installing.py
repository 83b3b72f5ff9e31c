"""The pack as pip and the Comfy Registry deliver it. test_editor.py runs it from custom_nodes."""

import ast
import os
import re
import subprocess
import sys

import pytest
from checkout import clone, published
from comfy_server import ROOT

from flawsmith.core.data import manifest

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def files(root, folder):
    return {file.relative_to(root) for file in (root / folder).rglob("*.*") if "__pycache__" not in file.parts}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_pack_is_whole_and_makes_a_dataset(tmp_path, source):
    repository, site = clone(tmp_path / "repository"), tmp_path / "site"
    package = f"git+{repository.as_uri()}"
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package], check=True)
    for folder in ("core", "nodes", "web", "workflows"):
        assert files(site / "flawsmith", folder) == files(ROOT, folder)

    path = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    place = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}}
    found = subprocess.check_output([sys.executable, "-c", "import flawsmith; print(flawsmith.__file__)"], **place)
    assert str(site) in found.decode()
    options = [
        f"--dataset={site / 'flawsmith' / 'core' / 'assets' / 'samples'}",
        "--checkpoint=sandbox",
        "--count=2",
        "--out=made",
    ]
    subprocess.run([site / "bin" / "flawsmith", "generate", *options], check=True, **place)
    assert [(tmp_path / "made" / line["image"]).exists() for line in manifest.lines(tmp_path / "made")] == [True] * 2


def test_the_published_pack_does_nothing_that_the_registry_bans(tmp_path):
    sources = [ast.parse(file.read_bytes()) for file in published(tmp_path / "pack").rglob("*.py")]
    nodes = [node for source in sources for node in ast.walk(source)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {node.name for node in nodes if isinstance(node, ast.alias)}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert "torch" in names
    assert not names & {"eval", "exec", "subprocess", "pickle"}


def test_the_published_pack_holds_nothing_that_the_registrys_scanner_is_known_to_flag(tmp_path):
    """Its rules are private. These are the texts that publishers report it to match, in any file."""
    flagged = re.compile(
        r"os\.environ|getenv|import_module|__import__|os\.system|subprocess\.|sqlite3|ClientSession|urlopen|"
        r"\brequests\.(get|post)|\.(connect|bind|send|sendall)\s*\("
    )
    pack = published(tmp_path / "pack")
    texts = {
        file.relative_to(pack).as_posix(): file.read_text(encoding="utf-8")
        for file in pack.rglob("*")
        if file.suffix in (".py", ".js", ".json", ".html", ".md", ".toml", ".txt", ".svg")
    }
    assert {"core/comfy/start.py", "web/upload.js"} <= texts.keys()
    assert {name: found[0] for name, text in texts.items() if (found := flagged.search(text))} == {}


def test_a_python_without_comfyuis_requirements_is_told_so(tmp_path):
    code = "import sys; sys.modules['einops'] = None; from flawsmith.core.cli import main; sys.exit(main(['demo']))"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "ComfyUI needs einops, which this Python lacks. Run: pip install -r" in result.stderr
