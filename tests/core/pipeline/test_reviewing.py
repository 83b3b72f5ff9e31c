"""Going back to a dataset's samples: the gallery, discarding, remaking and sharing."""

import io
import shutil
import time
import zipfile

import comfy.utils
import numpy as np
import plates
import pytest
import torch
from graph import execute
from PIL import Image
from pycocotools.coco import COCO

from flawsmith.core.cli import main
from flawsmith.core.data import gallery, manifest
from flawsmith.core.data.photos import read_photo
from flawsmith.core.errors import InputError
from flawsmith.nodes import GenerateDataset, LoadDefectSet, RemakeSample


def generate(photos, out, *options):
    fixed = "--method=paste --format=coco --count=3 --references=1"
    assert main(["generate", f"--dataset={photos}", f"--out={out}", *fixed.split(), *options]) == 0


def names(folder):
    return [(line["defect"], line["index"]) for line in manifest.lines(folder)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return plates.with_two_types(tmp_path_factory.mktemp("plates"))


@pytest.fixture(scope="module")
def original(photos, tmp_path_factory):
    generate(photos, out := tmp_path_factory.mktemp("made"))
    return out


@pytest.fixture
def dataset(original, host_folders):
    return shutil.copytree(original, host_folders[1] / "made")


def test_a_discarded_sample_is_replaced_once_and_never_comes_back(photos, dataset, capsys):
    assert main(["discard", str(dataset), "--defect=pit", "--index", "0", "2"]) == 0
    assert gallery.page(dataset, 0)["totals"] == [("pit", 1), ("stain", 3)]
    for _ in range(2):
        generate(photos, dataset)
        assert [index for defect, index in names(dataset) if defect == "pit"] == [1, 3, 4]
    assert not list(dataset.rglob("pit_00000*"))
    assert main(["discard", str(dataset), "--defect=pit", "--index=9"]) == 1
    assert "no sample 9 of 'pit'" in capsys.readouterr().err


def test_a_sample_whose_files_were_deleted_can_be_discarded(photos, dataset):
    line = next(manifest.lines(dataset))
    (dataset / line["image"]).unlink()
    assert gallery.page(dataset, 0)["samples"][0]["version"] == "missing"
    assert main(["discard", str(dataset), f"--defect={line['defect']}", f"--index={line['index']}"]) == 0
    generate(photos, dataset)
    assert not (dataset / line["image"]).exists()
    assert len(names(dataset)) == 6


def test_remake_sample_goes_by_type_and_index_and_follows_the_dataset(photos, dataset):
    def remade():
        (image,), _ = execute(RemakeSample, folder="made", defect="stain", index=2)
        (line,) = (line for line in manifest.lines(dataset) if (line["defect"], line["index"]) == ("stain", 2))
        assert torch.equal(image, read_photo(dataset / line["image"]).pixels())
        return image, RemakeSample.fingerprint_inputs(folder="made")

    first, fingerprint = remade()
    assert RemakeSample.fingerprint_inputs(folder="made") == fingerprint
    shutil.rmtree(dataset)
    generate(photos, dataset, "--seed=1")
    second, later = remade()
    assert later != fingerprint
    assert not torch.equal(first, second)
    linked = RemakeSample.fingerprint_inputs(folder=None)
    assert linked != linked
    with pytest.raises(InputError, match="A line names a sample by itself"):
        execute(RemakeSample, folder="made", line=1, defect="stain")


def test_remaking_says_when_the_sample_differs_from_the_stored_one(dataset, tmp_path, caplog):
    command = ["remake", str(dataset), "--defect=pit", "--index=0"]
    assert main([*command, f"--out={tmp_path / 'same.png'}"]) == 0
    assert "differs" not in caplog.text
    Image.new("RGB", plates.SIZE[::-1]).save(dataset / next(manifest.lines(dataset))["image"])
    assert main([*command, f"--out={tmp_path / 'other.png'}"]) == 0
    assert "differs" in caplog.text
    assert "differs" in RemakeSample.execute(folder="made", line=0).ui["text"][0]


def test_no_latent_preview_covers_the_gallery_or_a_remade_sample(sandbox, host_folders, monkeypatch):
    from comfy.cli_args import LatentPreviewMethod, args

    previews = []
    monkeypatch.setattr(args, "preview_method", LatentPreviewMethod.Latent2RGB)
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda *report, **_: previews.append(report[2]))
    quick = {"count": 1, "preset": "fast", "steps": 2, "check_labels": False}
    execute(GenerateDataset, **sandbox._asdict(), defect_set=execute(LoadDefectSet)[0], **quick)
    execute(RemakeSample, **sandbox._asdict())
    assert set(previews) == {None}


def test_a_shared_archive_has_every_sample_and_no_real_defect(photos, dataset, tmp_path):
    command = ["share", str(dataset), f"--out={tmp_path / 'shared.zip'}"]
    assert main(command) == 0
    assert main(command) == 1  # which would replace the first
    zipfile.ZipFile(tmp_path / "shared.zip").extractall(tmp_path)
    shared = tmp_path / "shared"
    real = {read_photo(file).array.tobytes() for file in photos.glob("[ps]*/?.png")}
    assert real & {read_photo(file).array.tobytes() for file in dataset.rglob("*.png")}
    assert not real & {read_photo(file).array.tobytes() for file in shared.rglob("*.png")}
    assert sum(len(COCO(file).anns) for file in shared.glob("annotations/*.json")) == 6


def test_a_samples_picture_has_its_reference_before_after_and_outline(dataset):
    picture = np.asarray(Image.open(io.BytesIO(gallery.picture(dataset, "pit", 0))), int)
    reference, before, after, *_ = panels = np.split(picture, 5, axis=1)
    dark = [(panel[4:-4, 4:-4].mean(2) < 60).mean() for panel in (reference, before, after)]
    assert dark[1] == 0
    assert min(dark[0], dark[2]) > 0.05  # a pit at the photo's edge is off the close-up's centre
    outlined = [(panel[..., 0] - panel[..., 1] > 150).any() for panel in panels]
    assert outlined == [True, False, False, True, True]


def test_the_gallery_reaches_each_of_ten_thousand_samples_and_reads_the_manifest_once(dataset, monkeypatch):
    line = next(manifest.lines(dataset))
    (dataset / manifest.MANIFEST).write_bytes(b"".join(manifest.encode(line | {"index": n}) for n in range(10_000)))
    assert gallery.page(dataset, 0)["pages"] == 834
    monkeypatch.delattr(manifest, "lines")
    started = time.process_time()
    pages = {asked: gallery.page(dataset, asked, "pit") for asked in (-1, 400, 10**9)}
    assert gallery.picture(dataset, "pit", 9999)
    assert time.process_time() - started < 1
    assert [[sample["index"] for sample in page["samples"]] for page in pages.values()] == [
        [*range(12)],
        [*range(4800, 4812)],
        [*range(9996, 10_000)],
    ]
