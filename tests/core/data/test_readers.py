"""Exports through anomalib and Ultralytics, which are large: `python run.py test-readers` installs them."""

from pathlib import Path

import labelled_sets
import numpy as np
import pytest
import torch
from exports import LABELS, SIZE, TYPES, write
from hypothesis import given
from shapes import masks

from flawsmith.core.data.instances import instances


@pytest.fixture(autouse=True, scope="module")
def offline(request, tmp_path_factory):
    if not request.config.getoption("--readers"):
        pytest.skip("needs --readers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_OFFLINE", "true")
        patch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("ultralytics")))
        yield


def test_anomalib_reads_the_mvtec_export(tmp_path):
    from anomalib.data import MVTecAD

    samples = write(tmp_path, "mvtec")
    module = MVTecAD(root=tmp_path, category="nut", num_workers=0)
    module.setup()
    assert (len(module.train_data), len(module.test_data)) == (4, 2 + len(samples))
    for item in module.test_data:
        _, label = samples.get(Path(item.image_path), (None, LABELS[0] & False))
        assert torch.equal(torch.as_tensor(item.gt_mask).bool(), label)
        assert bool(item.gt_label) == bool(label.any())


def test_ultralytics_reads_the_yolo_export(tmp_path, monkeypatch):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda *_: None)  # it would download one, for plots
    samples = write(tmp_path, "yolo")
    data, seen = utils.check_det_dataset(str(tmp_path / "data.yaml"), autodownload=False), 0
    assert data["names"] == dict(enumerate(TYPES))
    for split in ("train", "val"):
        options = {"data": data, "task": "segment", "imgsz": SIZE[1], "hyp": get_cfg(overrides={"mask_ratio": 1})}
        for item in YOLODataset(data[split], augment=False, **options):
            kind, label = samples.get(Path(item["im_file"]), (None, LABELS[0] & False))
            margin = (SIZE[1] - SIZE[0]) // 2
            read = item["masks"].bool().any(0)[margin:-margin]
            assert {TYPES[int(number)] for number in item["cls"]} == ({kind} if kind else set())
            assert read[label].all()
            assert (read & ~label).sum() <= 0.02 * label.sum()
            seen += 1
    assert seen == len(samples) + 6


@given(masks())
def test_ultralytics_fills_any_polygon_as_its_label(label):
    from ultralytics.data.utils import polygon2mask

    read = np.any([polygon2mask(label.shape, [found.polygon().ravel()]) for found in instances(label)], axis=0)
    assert read[label].all()
    assert (read & ~label.numpy()).sum() <= 8


@pytest.mark.parametrize(("write_set", "task"), [(labelled_sets.voc, "detect"), (labelled_sets.class_masks, "segment")])
def test_ultralytics_reads_every_real_label_of_a_merged_export_and_trains_an_epoch(
    tmp_path, monkeypatch, write_set, task
):
    from ultralytics import YOLO
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda *_: None)
    lines = labelled_sets.generate(write_set(tmp_path / "set"), tmp_path / "out", format="yolo", classes="pit,stain")
    description = str(tmp_path / "out/data.yaml")
    data = utils.check_det_dataset(description, autodownload=False)
    read = {
        Path(item["im_file"]).stem: (side, item)
        for side in ("train", "val")
        for item in YOLODataset(data[side], data=data, task=task, augment=False).labels
    }
    assert len(read) == len(labelled_sets.PHOTOS) + len(lines)
    for name, (side, defects) in labelled_sets.PHOTOS.items():
        found_side, item = read[name]
        centres, sizes = np.split(item["bboxes"] * (labelled_sets.SIZE[::-1] * 2), 2, axis=1)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).tolist()
        found = sorted(zip((data["names"][int(number)] for (number,) in item["cls"]), boxes, strict=True))
        assert (found_side, [kind for kind, _ in found]) == (side, [kind for kind, _ in sorted(defects)])
        tolerance = 0.001 if task == "detect" else 0.501  # a polygon runs through the centres of its edge pixels
        assert np.allclose([box for _, box in found], [box for _, box in sorted(defects)], atol=tolerance)
    with torch.inference_mode(False), torch.enable_grad():
        model = YOLO("yolo11n-seg.yaml" if task == "segment" else "yolo11n.yaml")
        options = {"imgsz": 128, "device": "cpu", "workers": 0, "plots": False, "amp": False, "project": str(tmp_path)}
        model.train(data=description, epochs=1, **options)
    assert torch.isfinite(model.trainer.tloss if torch.is_tensor(model.trainer.tloss) else model.trainer.loss).all()
