"""Uploads, and the archives that come in and go out."""

import io
import os
import stat
import struct
import zipfile

import pytest
from jobs import contents

from flawsmith.core.data import archives, uploads
from flawsmith.core.errors import InputError

SET = {"good/1.png": b"good", "crack/a.png": b"photo", "crack/a_mask.png": b"mask"}


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def uploaded(root, files):
    upload = uploads.begin(root)
    for name, content in files.items():
        (upload / name).parent.mkdir(parents=True, exist_ok=True)
        (upload / name).write_bytes(content)
    return uploads.finish(root, upload)


def held(folder):
    return {path.as_posix(): content for path, content in contents(folder).items()}


def with_field(archive, offset, form, value):
    """Change one field of the first file's record in the archive's directory."""
    changed = bytearray(archive)
    struct.pack_into(form, changed, archive.index(b"PK\x01\x02") + offset, value)
    return bytes(changed)


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (under("washers", SET), "washers"),
        (SET, "photos"),
        ({"washers.zip": zipped(SET)}, "washers"),
        (
            {"Archive.ZIP": zipped(under("washers", SET) | {"__MACOSX/washers/._1.png": b"", ".DS_Store": b""})},
            "washers",
        ),
        ({"washers.zip": zipped({name.replace("/", "\\"): content for name, content in SET.items()})}, "washers"),
        ({"good.zip": zipped({"1.png": b"good"}), "b.zip": zipped({k: SET[k] for k in SET if "crack" in k})}, "photos"),
    ],
)
def test_an_upload_becomes_one_new_folder_and_replaces_nothing(tmp_path, files, name):
    assert uploaded(tmp_path, files) == tmp_path / name
    assert uploaded(tmp_path, files) == tmp_path / f"{name}_2"
    assert held(tmp_path) == under(name, SET) | under(f"{name}_2", SET)


def test_an_export_with_only_one_side_keeps_that_folder(tmp_path):
    uploaded(tmp_path, {"pores.zip": zipped(under("valid", SET))})
    assert held(tmp_path) == under("pores/valid", SET)


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        *(
            (zipped(SET | {name: b"x"}), "not a plain path")
            for name in ("../../../../x", "a/../../x", "..\\x", "/x", "C:x", "C:\\x", "a/.. /x", "a.png:stream")
        ),
        (zipped({link("good"): b".."}), "is a link"),
        (with_field(zipped(SET), 8, "<H", 1), "needs a password"),
        (zipped(SET, zipfile.ZIP_BZIP2), "other than Deflate"),
        (zipped({"a/b": b"1", "a\\b": b"2"}), "two entries named b"),
        (zipped({"a": b"1", "a/b": b"2"}), "two entries named a"),
        (with_field(zipped({"a": bytes(10**6)}), 24, "<I", 10), "damaged"),  # which understates its size
        (zipped(SET)[:-30], "damaged"),
        (b"a photo", "no zip archive"),
        (zipped({}), "holds no files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, archive, message):
    root = tmp_path / "a" / "b" / "input"
    with pytest.raises(InputError, match=message):
        uploaded(root, {"set.zip": archive})
    assert held(tmp_path) == {}
    assert uploads.listed(root) == []


@pytest.mark.parametrize(("limit", "message"), [("MAX_FILES", "holds 3 files"), ("MAX_UNPACKED_BYTES", "unpacks to")])
def test_an_archive_past_a_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(archives, limit, 2)
    (tmp_path / "set.zip").write_bytes(zipped(SET))
    with pytest.raises(InputError, match=message):
        archives.unpack(tmp_path / "set.zip", tmp_path / "set")
    assert not (tmp_path / "set").exists()


def test_only_an_upload_can_be_finished(tmp_path):
    folder = uploaded(tmp_path, {"washers/a.zip": zipped(SET)})
    for other in (folder, tmp_path / ".flawsmith" / "uploads", uploads.begin(tmp_path).parent):
        with pytest.raises(InputError, match="never begun"):
            uploads.finish(tmp_path, other)
    assert held(tmp_path) == {"washers/a.zip": (folder / "a.zip").read_bytes()}


def test_an_abandoned_upload_is_hidden_and_is_removed_a_day_later(tmp_path):
    old, recent = uploads.begin(tmp_path), uploads.begin(tmp_path)
    (old / "1.png").touch()
    assert uploads.listed(tmp_path) == []
    os.utime(old.parent, (0, 0))
    uploads.begin(tmp_path)
    assert (old.exists(), recent.exists()) == (False, True)


def test_the_list_has_nested_folders_but_no_empty_one_and_no_link_out(tmp_path, monkeypatch):
    root = tmp_path / "input"
    uploaded(root, under("washers", SET))
    uploaded(root, {"zinc/1.png": b""})
    (root / "empty").mkdir()
    (root / "out").symlink_to(tmp_path)
    assert uploads.listed(root) == ["washers", "washers/crack", "washers/good", "zinc"]
    monkeypatch.setattr(uploads, "MAX_LISTED", 2)
    assert uploads.listed(root) == ["washers", "zinc"]


def test_a_folder_is_packed_in_small_pieces(tmp_path):
    files = SET | {"large.bin": os.urandom(5 * 2**20), "é 傷.txt": b""}
    folder = uploaded(tmp_path, under("washers", files))
    pieces = list(archives.packed("washers", [*SET.items(), *((name, folder / name) for name in files.keys() - SET)]))
    assert max(map(len, pieces)) < 2 * 2**20
    with zipfile.ZipFile(io.BytesIO(b"".join(pieces))) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == under("washers", files)
