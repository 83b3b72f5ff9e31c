"""The tests that take `how` also run with SAM under --sam."""

import subprocess
import sys
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
from drawn_defects import SHAPES, SIZE, defect, drawn, iou, loose_box
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from shapes import seeds, speckle

from flawsmith.core.data.masks import box_of, mask_png
from flawsmith.core.data.photos import WHOLE, Photo
from flawsmith.core.errors import InputError
from flawsmith.core.outlining import cached, chosen, outline, sam
from flawsmith.core.outlining.plain import PLAIN, distinctness
from flawsmith.tools.benchmarks import outlines


@pytest.fixture
def with_sam(request):
    if not request.config.getoption("--sam"):
        pytest.skip("needs --sam")


@pytest.fixture(params=["threshold", "sam"])
def how(request):
    if request.param == "sam":
        request.getfixturevalue("with_sam")
    return request.param


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """A machine that has not downloaded SAM, and may not."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("change", [-0.25, 0.25])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_outline_is_the_defect_and_not_the_surface(shape, change, how):
    photo, truth = drawn(shape, change)
    box = loose_box(truth)
    found = outline(photo, box, how)
    assert iou(found, truth[box]) > 0.6
    assert distinctness(photo, box, found) > PLAIN


def test_a_stain_of_the_surfaces_own_brightness_is_found(how):
    photo, truth = drawn("blot", (0.15, 0.0, -0.15))
    box = loose_box(truth)
    assert iou(outline(photo, box, how), truth[box]) > 0.8


@pytest.mark.parametrize("width", [4, 24])
def test_paint_that_runs_through_the_box_is_not_taken_for_the_crack(width, how):
    pixels, truth = defect("crack", -0.2)
    pixels[60 : 60 + width] += 0.4
    box = loose_box(truth)
    assert iou(outline(Photo.of(pixels), box, how), truth[box]) > 0.5


def test_other_boxes_are_not_good_surface():
    pixels, truth = defect("blot")
    box = loose_box(truth)
    above, below = (slice(0, box[0].start), slice(None)), (slice(box[0].stop, None), slice(None))
    for other in (above, below):
        pixels[other] -= 0.25
    told, untold = (outline(Photo.of(pixels), box, "threshold", others) for others in ([above, box, below], []))
    assert iou(told, truth[box]) > max(0.8, iou(untold, truth[box]))


@pytest.mark.parametrize("shape", ["blot", "crack"])
def test_a_box_may_fill_the_frame(shape, how):
    photo, truth = drawn(shape)
    box = loose_box(truth)
    assert iou(outline(replace(photo, array=photo.array[box]), WHOLE, how), truth[box]) > 0.6


def test_channels_bit_depth_and_exposure_do_not_matter(how):
    photo, truth = drawn("blot")
    grey, box = photo.array[..., :1], loose_box(truth)
    alpha = np.random.default_rng(0).integers(256, size=grey.shape, dtype=np.uint8)
    expected = outline(Photo(grey.repeat(3, 2)), box, how)
    for same in (Photo(grey), Photo(np.dstack([grey] * 3 + [alpha])), Photo(grey.astype(np.uint16) * 4, 65535)):
        assert iou(outline(same, box, how), expected) > 0.99


def test_a_box_on_20_megapixels_is_outlined_at_its_own_size(how):
    photo, truth = drawn("blot")
    photo = Photo(photo.array[..., :1].repeat(32, 0).repeat(32, 1))
    truth = torch.from_numpy(truth.numpy().repeat(32, 0).repeat(32, 1))
    box = loose_box(truth, 200)
    assert iou(outline(photo, box, how), truth[box]) > 0.8


@given(st.data(), seeds, st.sampled_from([0, 0.01, 1]))
def test_any_box_gets_the_same_outline_every_time_with_no_crumbs(data, seed, spread):
    size = data.draw(st.tuples(st.integers(1, 70), st.integers(1, 70)))
    starts = [data.draw(st.integers(0, side - 1)) for side in size]
    box = tuple(slice(start, start + data.draw(st.integers(1, 70))) for start in starts)
    photo = Photo.of(speckle(size, seed, spread=spread))
    found = outline(photo, box, "threshold")
    assert (found.dtype, found.shape) == (torch.bool, photo.array[box].shape[:2])
    areas = np.bincount(ndimage.label(found, np.ones((3, 3)))[0].ravel())[1:]
    assert areas.min() >= areas.max() / 25
    assert torch.equal(found, outline(photo, box, "threshold"))
    assert 0 <= distinctness(photo, box, found) <= 1


def test_a_box_off_the_photo_is_refused():
    with pytest.raises(InputError, match="covers no pixel"):
        outline(drawn("blot")[0], (slice(500, 520), slice(0, 20)), "threshold")


def test_a_box_round_nothing_is_plain():
    photo, box = Photo.of(speckle(SIZE)), (slice(30, 90), slice(40, 120))
    assert distinctness(photo, box, outline(photo, box, "threshold")) < PLAIN


@pytest.mark.usefixtures("offline")
def test_offline_auto_is_the_threshold_and_sam_is_refused():
    photo, truth = drawn("blot")
    box = box_of(truth)
    assert chosen("auto") == "threshold"
    assert torch.equal(outline(photo, box, "auto"), outline(photo, box, "threshold"))
    assert cached(photo, box) is None
    with pytest.raises(InputError, match=r"could not be downloaded.*threshold"):
        chosen("sam")


def test_an_old_transformers_is_named(monkeypatch):
    monkeypatch.setattr(sam, "version", lambda _: "4.37.2")
    assert chosen("auto") == "threshold"
    with pytest.raises(InputError, match=r"transformers 4\.37\.2 is too old"):
        chosen("sam")


@pytest.mark.usefixtures("with_sam")
def test_sams_outline_is_cached_for_that_box_and_those_pixels(request, capfd):
    photo, truth = drawn("blot")
    box = loose_box(truth)
    sam._model.cache_clear()
    assert (chosen("auto"), cached(photo, box)) == ("sam", None)
    found = outline(photo, box, "auto")
    assert capfd.readouterr() == ("", "")
    sam._model.cache_clear()
    request.getfixturevalue("offline")
    assert torch.equal(cached(photo, box), found)
    assert torch.equal(outline(photo, box, "sam"), found)
    assert cached(photo, loose_box(truth, 5)) is None
    assert cached(drawn("blot", 0.25)[0], box) is None
    assert cached(photo, box, [(slice(0, 40), slice(0, 40))]) is None


@pytest.mark.usefixtures("with_sam")
def test_choosing_does_not_import_transformers():
    code = "import sys, flawsmith.core.outlining as o; o.chosen('auto'); print('transformers' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_benchmark_scores_every_other_photo(tmp_path):
    for folder in ("test", "ground_truth"):
        (tmp_path / "drawn" / folder / "flaw").mkdir(parents=True)
    for number, shape in enumerate(["crack", "blot"]):
        photo, truth = drawn(shape)
        (tmp_path / f"drawn/test/flaw/{number}.png").write_bytes(photo.png())
        (tmp_path / f"drawn/ground_truth/flaw/{number}_mask.png").write_bytes(mask_png(truth))
    figures = outlines.measure(tmp_path, ["box", "threshold"], "report")
    assert figures["box_tight"]["drawn"] == pytest.approx(truth[box_of(truth)].numpy().mean(), abs=1e-3)
    assert figures["box_loose"]["drawn"] < figures["box_tight"]["drawn"] < figures["threshold_loose"]["drawn"]
