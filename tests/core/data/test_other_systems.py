"""Errors that Windows and network shares raise, provoked here on any system."""

import errno
from pathlib import Path

import pytest
import torch

import flawsmith
from flawsmith.core.api import scaling
from flawsmith.core.data import cache, files, manifest, samples


@pytest.fixture
def scanner(monkeypatch):
    """Refuses every file's first `scanner.refusals` renames, as Windows does while another program has it open."""
    rename, tries = Path.replace, []

    def replace(source, target):
        tries.append(target)
        if tries.count(target) <= replace.refusals:
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        return rename(source, target)

    replace.refusals = 2
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(files, "_PAUSES", (0, 0, 0))
    return replace


def test_a_job_outlasts_a_virus_scanner(scanner, tmp_path):
    flawsmith.generate(dataset=samples.FOLDER, method="paste", count=1, out=tmp_path)
    assert [(tmp_path / line["image"]).exists() for line in manifest.lines(tmp_path)] == [True]
    cache.remembered("prompt", lambda: {"context": torch.ones(2)})
    assert cache.recalled("prompt") is not None


def test_a_file_that_stays_open_is_named_and_keeps_its_content(scanner, tmp_path):
    scanner.refusals = 100
    (tmp_path / "sheet.png").write_bytes(b"old")
    store = files.Store(tmp_path)
    with pytest.raises(flawsmith.InputError, match=r"sheet\.png cannot be changed.*Close any program"), store.locked():
        store.put({"sheet.png": b"new"})
    assert (tmp_path / "sheet.png").read_bytes() == b"old"


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_share_without_locks_is_refused_before_the_model_is_loaded(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(files, "_LOCK_SECONDS", 0.05)
    monkeypatch.setattr(scaling, "load_checkpoint", lambda *_, **__: pytest.fail("the model was loaded"))
    with pytest.raises(flawsmith.InputError, match=r"cannot be locked.*local disk"):
        flawsmith.generate(dataset=samples.FOLDER, checkpoint="sandbox", out=tmp_path / "new" / "out")
    assert not list(tmp_path.iterdir())
