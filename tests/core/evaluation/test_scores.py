"""The figures, against their definitions and against torchmetrics and pycocotools."""

import numpy as np
import pytest
import torch
from hypothesis import given
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage
from shapes import box, masks, seeds, speckle
from torchmetrics.functional import classification
from torchmetrics.image.kid import poly_mmd

from flawsmith.core.data.masks import box_of
from flawsmith.core.data.photos import Photo
from flawsmith.core.evaluation import boxes, perceptual, scores
from flawsmith.core.evaluation.examples import Example

SIZE = 64, 80


def example(size=SIZE, **labels):
    return Example("", torch.zeros(3, *size, dtype=torch.uint8), labels)


@given(masks(sides=(24, 48)), seeds)
def test_pixel_figures_follow_their_definitions(label, seed):
    label[0, 0], label[-1, -1] = True, False
    guesses = (speckle(label.shape, seed, 1, spread=1)[..., 0] + 0.3 * label).round(decimals=1)
    figures = scores.score([example(label.shape, pit=label)], [guesses], 0).figures

    regions, count = ndimage.label(label, np.ones((3, 3)))
    curve = [(0, 0)]
    for threshold in guesses.unique().flip(0):
        found = (guesses >= threshold).numpy()
        curve.append((found[regions == 0].mean(), np.mean([found[regions == n + 1].mean() for n in range(count)])))
    pro = np.interp(np.linspace(0, 0.3, 3001), *zip(*curve, strict=True)).mean()
    assert figures["pixel_pro"] == pytest.approx(100 * pro, abs=0.2)

    pair = guesses.flatten() / 2, label.flatten().long()
    precision, recall, _ = classification.binary_precision_recall_curve(*pair)
    f1 = (2 * precision * recall / (precision + recall)).nan_to_num().max()
    expected = classification.binary_average_precision(*pair), classification.binary_auroc(*pair), f1
    found = [figures[f"pixel_{name}"] for name in ("ap", "auroc", "f1_max")]
    assert found == pytest.approx([100 * float(value) for value in expected], abs=1e-3)


def test_binning_continuous_logits_barely_moves_the_ap():
    label = box(SIZE, 5, 5, 20, 20)
    logits = 4 * torch.randn(SIZE, generator=torch.Generator().manual_seed(0)) + 8 * label - 10
    exact = classification.binary_average_precision(logits.double().sigmoid().flatten(), label.flatten().long())
    assert scores.score([example(pit=label)], [logits], 0).ap == pytest.approx(100 * float(exact), abs=0.1)


def test_confident_guesses_keep_their_order():
    label = box(SIZE, 5, 5, 9, 9)
    figures = scores.score([example(pit=label), example()], [60 + 9.0 * label, torch.full(SIZE, 61.0)], 0).figures
    assert list(figures.values()) == pytest.approx([100] * 7)


def test_a_photo_of_two_types_counts_for_both_and_each_defect_is_found_or_missed_alone():
    pit, stain = box(SIZE, 5, 5, 9, 9), box(SIZE, 40, 50, 9, 9)
    both, quiet, loud = example(pit=pit, stain=stain), example(), example()
    logits = [10.0 * pit - 5, torch.full(SIZE, -5.0), 6.0 * box(SIZE, 0, 0, 1, 1) - 5]
    result = scores.score([both, quiet, loud], logits, 0)
    assert result.ap_by_type == pytest.approx({"pit": 100, "stain": 0.5}, abs=0.1)
    assert [(photo, list(missed)) for photo, missed, _ in result.mistakes] == [(both, [1]), (loud, [])]


def test_guessing_gets_the_figure_that_looks_like_skill():
    photos = [example(pit=box(SIZE, 5, 5, 9, 9)) for _ in range(6)] + [example(), example()]
    chance = scores.chance(photos)
    assert (chance["image_f1_max"], chance["image_auroc"]) == pytest.approx((85.71, 50), abs=0.01)


def test_a_box_is_found_by_a_box_and_not_by_a_blanket():
    label = box(SIZE, 20, 20, 10, 12)
    photo = example(pit=label).boxed()
    timid, blanket = 3.0 * label - 5, 10.0 * box(SIZE, 2, 2, 60, 70) - 5
    found, missed = (scores.score([photo], [logits], -3, as_boxes=True) for logits in (timid, blanket))
    assert (found.figures, found.mistakes) == ({"box_ap": 100}, [])
    assert (missed.figures, missed.mistakes[0].missed) == ({"box_ap": 0}, [0])


@given(seeds)
def test_boxes_are_matched_as_pycocotools_matches_them(seed):
    rng = np.random.default_rng(seed)
    real = [box_of(box(SIZE, *rng.integers(0, 45, 2), *rng.integers(8, 19, 2))) for _ in range(5)]
    logits = rng.normal(-9, 0.01, SIZE)
    for rows, columns in real:
        down, right = rng.integers(0, 6, 2)
        logits[rows.start + down : rows.stop + down, columns.start + right : columns.stop] = rng.uniform(-2, 6)
    detections = boxes.detections(logits, real)

    def annotation(number, place, **more):
        rows, columns = place
        bbox = [columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start]
        return {"id": number + 1, "image_id": 1, "category_id": 1, "bbox": bbox, "area": 1, "iscrowd": 0, **more}

    truth = COCO()
    annotations = [annotation(*pair) for pair in enumerate(real)]
    truth.dataset = {"info": {}, "images": [{"id": 1}], "categories": [{"id": 1}], "annotations": annotations}
    truth.createIndex()
    guesses = truth.loadRes([annotation(n, one.box, score=one.logit) for n, one in enumerate(detections)])
    judge = COCOeval(truth, guesses, "bbox")
    judge.params.iouThrs = np.array([boxes.IOU])
    judge.evaluate()
    assert [one.match is not None for one in detections] == list(judge.evalImgs[0]["dtMatches"][0] > 0)


@given(masks(), seeds)
def test_scaling_down_loses_no_defect_and_no_box(label, seed):
    side = 32 + seed % 100
    photo = Photo.of(speckle(label.shape, seed))
    assert Example.of("", photo, {"pit": label}, side).defects
    filled = torch.zeros_like(label)
    filled[box_of(label)] = True
    small = Example.of("", photo, {"pit": filled}, side, [("pit", box_of(label))])
    (defect,) = small.defects
    assert defect.mask.all()
    assert defect.mask.numel() == small.label.sum()


def test_kid_is_the_squared_mmd():
    first, second = torch.randn(2, 9, 20, generator=torch.Generator().manual_seed(0))
    assert perceptual._kid(first, second + 1) == pytest.approx(float(poly_mmd(first, second + 1)), rel=1e-4)
