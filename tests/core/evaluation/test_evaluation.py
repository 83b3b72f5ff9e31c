"""flawsmith evaluate, and its node."""

import json
import shutil
from html.parser import HTMLParser

import plates
import pytest
import torch
from graph import execute
from PIL import Image, ImageOps
from plates import PIT, QUICK, STAIN
from safetensors.torch import save_file
from torchvision.models import resnet18

import flawsmith
from flawsmith.core.cli import main
from flawsmith.core.data import manifest
from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set
from flawsmith.core.data.masks import mask_png
from flawsmith.core.errors import InputError
from flawsmith.core.evaluation import perceptual, resnet
from flawsmith.core.evaluation.evaluate import held_back
from flawsmith.core.evaluation.examples import Example
from flawsmith.core.evaluation.generated import Generated
from flawsmith.nodes.evaluate import EvaluateDataset

KEYS_OF_0_3_0 = """pixel_ap pixel_auroc pixel_f1_max pixel_pro image_ap image_auroc image_f1_max pixel_ap_by_type missed
real_defects real_good trained_on threshold protocol"""


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return plates.in_mvtec_layout(tmp_path_factory.mktemp("sets") / "plate")


def generate(photos, out, **options):
    flawsmith.generate(**{"dataset": photos, "out": out, "method": "paste", "count": 6, "references": 1} | options)
    return out


@pytest.fixture(scope="module")
def dataset(real, tmp_path_factory):
    return generate(real, tmp_path_factory.mktemp("dataset"))


def sides(dataset, photos):
    return held_back(Generated.read(dataset, 256), checked(find_set(photos, testing=True)), 256)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_command_gives_a_verdict_beside_a_baseline_and_shows_what_was_missed(real, dataset, tmp_path, capsys):
    options = "--steps=60 --seeds=2 --no-pretrained --no-looks --cpu"
    arguments = ["evaluate", str(dataset), f"--real={real}", f"--out={tmp_path}", *options.split()]
    assert main(arguments) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    printed = capsys.readouterr().out
    assert printed.lower().startswith(f"{report['verdict']}: pixel ap is ")
    assert "found 7 of 8 defects, with 0 false alarms for each hundred good parts (0 of 3)" in printed
    assert set(KEYS_OF_0_3_0.split()) <= report.keys()
    assert (report["real_defects"], report["real_good"], report["missed"]) == (8, 3, [f"test/{STAIN}/4.png"])
    assert report["found_by_type"] == {PIT: 4, STAIN: 3}
    assert min(report["pixel_ap"], report["real_only"]["pixel_ap"]) > 60 > 5 > report["chance"]["pixel_ap"]
    assert report["gain"] == pytest.approx(report["pixel_ap"] - report["real_only"]["pixel_ap"], abs=0.02)
    assert report["trained_on"] - report["real_only"]["trained_on"] == sum(
        line["split"] == "train" for line in manifest.lines(dataset)
    )
    assert all(Image.open(tmp_path / name).width > 250 for name in ("chart.png", "missed.png"))

    page = Page(tmp_path / "report.html")
    assert f"test/{STAIN}/4.png" in page.text
    assert not page.tags & {"b", "script", "link", "a"}
    assert len(page.addresses) >= 1 + 2 * 12 + 2
    assert all(address.startswith("data:image/") for address in page.addresses)
    assert main(arguments) == 1
    assert "already holds report.json" in capsys.readouterr().err


def test_the_node_keeps_each_report_and_says_which_detector_ran(real, dataset, host_folders, monkeypatch):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr(resnet.huggingface_hub, "hf_hub_download", offline)
    shutil.copytree(real, host_folders[0] / "real")
    shutil.copytree(dataset, host_folders[1] / "made")
    inputs = {"folder": "made", "real_folder": "real", "steps": 2, "seeds": 1}
    chart, text = execute(EvaluateDataset, **inputs)
    assert chart.shape[0] == 1
    assert text.startswith("Too close to tell: a verdict needs two seeds")
    assert "(no network). The small network was trained in its place." in text
    assert "Type accuracy, KID and diversity were not measured." in text
    shown = EvaluateDataset.execute(**inputs).ui
    assert shown["files"] == [{"filename": "report.html", "subfolder": "made/evaluation_2", "type": "output"}]
    assert shown["text"] == [text.replace("evaluation/", "evaluation_2/")]
    assert json.loads((host_folders[1] / "made/evaluation/report.json").read_text())["detector"] == "small"


@pytest.mark.slow
def test_the_resnet_detector_and_looks_run_and_a_cached_detector_is_the_same(real, dataset, tmp_path, monkeypatch):
    """The weights are random here. test_verdicts.py uses the real ones."""
    file = tmp_path / "resnet.safetensors"
    save_file(resnet18().state_dict(), file)
    monkeypatch.setattr(resnet, "weights_file", lambda: str(file))
    options = {"real": real, "steps": 3, "seeds": 1, "size": 75}
    first = flawsmith.evaluate(dataset, out=tmp_path / "first", **options).figures
    assert first["detector"] == first["feature_network"] == resnet.NAME
    assert first["diversity"] > 0
    assert {"type_accuracy", "kid_x100"} <= first.keys()
    monkeypatch.setattr(torch.optim, "AdamW", None)
    again = flawsmith.evaluate(dataset, out=tmp_path / "again", looks=False, **options).figures
    assert (again["pixel_ap"], again["real_only"]) == (first["pixel_ap"], first["real_only"])

    samples = Generated.read(dataset, 256).samples
    others = samples[1:] + samples[:1]
    swapped = [Example("", one.image, {other.defect: one.label}) for one, other in zip(samples, others, strict=True)]
    same, other = (
        perceptual.realism_and_diversity(some, samples, torch.device("cpu"))["kid_x100"] for some in (samples, swapped)
    )
    assert same < other


def test_nothing_that_made_the_dataset_is_scored_in_any_guise(real, dataset, tmp_path):
    copy = shutil.copytree(real, tmp_path / "copy")
    reference, mask = (Image.open(copy / name) for name in ("test/pit/0.png", "ground_truth/pit/0_mask.png"))
    sample = next(manifest.lines(dataset))
    leaks = {
        "renamed.png": (reference, mask),
        "resaved.jpg": (reference, mask),
        "alpha.png": (reference.convert("RGBA"), mask),
        "grey.png": (reference.convert("L"), mask),
        "mirrored.png": [ImageOps.mirror(image).resize((160, 128)) for image in (reference, mask)],
        "sample.png": [Image.open(dataset / sample[key]) for key in ("image", "mask")],
        "twice.png": [Image.open(copy / name) for name in ("test/pit/1.png", "ground_truth/pit/1_mask.png")],
    }
    for name, (image, label) in leaks.items():
        image.save(copy / "test/pit" / name, quality=90)
        label.save(copy / f"ground_truth/pit/{name[:-4]}_mask.png")
    Image.open(copy / "train/good/0.png").save(copy / "test/good/leak.bmp")
    Image.open(copy / "train/good/2.png").save(copy / "test/good/leak_2.jpg", quality=90)
    _, scored = sides(dataset, copy)
    assert [photo.name for photo in scored.photos] == [photo.name for photo in sides(dataset, real)[1].photos]
    assert len(scored.photos) == 8 + 3
    assert "Left out: test/pit/resaved.jpg is a copy of test/pit/0.png." in scored.notes


def test_generated_images_are_refused_as_real_ones(dataset, tmp_path):
    with pytest.raises(InputError, match="not all real"):
        flawsmith.evaluate(dataset, real=dataset, out=tmp_path / "report")
    for number, line in enumerate(manifest.lines(dataset)):
        for key, ending in (("image", ""), ("mask", "_mask")):
            plates.save(tmp_path, f"photos/pit/{number}{ending}.png", (dataset / line[key]).read_bytes())
    with pytest.raises(InputError, match=r"none is left to score.*compare"):
        flawsmith.evaluate(dataset, real=tmp_path / "photos", out=tmp_path / "report")
    assert not (tmp_path / "report").exists()


def test_a_dataset_that_does_not_say_what_made_it_is_not_scored(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    settings = manifest.settings(copy)
    (copy / manifest.SETTINGS).write_bytes(manifest.encode(settings | {"defects": {PIT: []}}))
    with pytest.raises(InputError, match="does not record the real defects"):
        Generated.read(copy, 256)
    (copy / manifest.SETTINGS).unlink()
    with pytest.raises(InputError, match=r"lacks flawsmith\.json"):
        Generated.read(copy, 256)


def test_a_sample_that_was_deleted_is_skipped(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    (copy / next(manifest.lines(copy))["image"]).unlink()
    assert len(Generated.read(copy, 256).samples) == 11


@pytest.mark.parametrize("options", [{}, {"validation": 0}, {"format": "mvtec"}, {"rotate": 10, "real_share": 0}])
def test_with_no_unseen_good_photo_some_are_held_back_with_their_samples(options, tmp_path):
    photos = plates.with_no_split(tmp_path / "photos")
    dataset, scored = sides(generate(photos, tmp_path / "made", count=10, **options), photos)
    held = {photo.name for photo in scored.good}
    assert (len(scored.flawed), len(held)) == (3, 2)
    assert scored.notes[0].startswith("Held back 2 good photos")
    for training in (dataset.training(), dataset.real_training()):
        assert not held & {name for one in training for name in (one.name, one.drawn_on)}
    assert {one.name for one in dataset.real_training() if one.labels} == {"pit/0.png"}


def test_a_misnamed_mask_is_listed_and_a_photo_of_two_types_counts_as_both(real, dataset, tmp_path):
    copy = shutil.copytree(real, tmp_path / "copy")
    (copy / "ground_truth/pit/1_mask.png").rename(copy / "ground_truth/pit/one_mask.png")
    marks = [(PIT, plates.place(0)), (STAIN, plates.place(5))]
    for kind, mask in marks:
        plates.save(copy, f"test/{kind}/both.png", plates.plate(99, marks).png())
        plates.save(copy, f"ground_truth/{kind}/both_mask.png", mask_png(mask))
    report = flawsmith.evaluate(dataset, real=copy, out=tmp_path / "report", looks=False, **QUICK)
    assert (report.figures["real_defects"], report.figures["defects_by_type"]) == (8, {PIT: 4, STAIN: 5})
    assert all(name in report.text() for name in ("test/pit/1.png", "one_mask.png"))


def test_a_merged_dataset_of_boxes_is_scored_on_its_own_validation_side(tmp_path):
    photos = plates.as_yolo_boxes(tmp_path / "photos")
    made = generate(photos, tmp_path / "made", references=0, count=4, outline="threshold")
    report = flawsmith.evaluate(made, looks=False, **QUICK | {"steps": 40, "seeds": 1})
    figures = report.figures
    assert (figures["real_defects"], figures["defects_by_type"], figures["real_only"]["trained_on"]) == (5, {PIT: 5}, 3)
    assert figures["box_ap"] > 70
    assert "pixel_ap" not in figures
    assert figures["false_alarms_per_hundred"] is None
    assert "false alarms are not measured" in report.text()
    assert "were not scored: stain." in report.text()
    assert [photo.name for photo in sides(made, photos)[1].photos] == [f"images/val/{n}.png" for n in range(3, 8)]


def test_a_dataset_with_no_real_validation_photos_asks_for_some(dataset, tmp_path):
    with pytest.raises(InputError, match="Name a folder of real labelled photos"):
        flawsmith.evaluate(dataset, out=tmp_path)
