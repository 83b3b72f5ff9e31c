"""The check against the real defect, on drawn materials."""

from collections import Counter

import numpy as np
import pytest
import stand_ins
import torch
from drawn_materials import NAMES, SIZE, blob, line, material, noise
from graph import execute
from scipy import ndimage
from shapes import box
from stand_ins import Material, reference_check

from flawsmith.core.compositing import check
from flawsmith.core.compositing.blend import paste_back
from flawsmith.core.compositing.focus import Zoom, window_for
from flawsmith.core.compositing.signature import Resemblance
from flawsmith.core.compositing.verdict import ALIKE, CheckKind, Kept
from flawsmith.core.data.instances import instances
from flawsmith.core.errors import InputError
from flawsmith.core.pipeline.tally import Tally
from flawsmith.nodes import CheckLabels

STAIN = material("stain on grain")
CRACK = material("crack on rough")


def under(mask, pixels, good):
    return torch.where(mask[..., None], pixels, good)


def blurred(pixels, sigma):
    return torch.from_numpy(ndimage.gaussian_filter(pixels.numpy(), (sigma, sigma, 0)))


@pytest.mark.parametrize("name", NAMES)
def test_the_real_defect_at_any_angle_and_size_is_kept_and_other_good_texture_is_not(name):
    real = material(name)
    reference = reference_check(real)
    rng = np.random.default_rng(0)
    kept = Counter()
    for _ in range(20):
        (drawing,) = stand_ins.drawings(real, real.good, rng)
        for stand_in in ("perfect", "empty"):
            kept[stand_in] += isinstance(reference.of_try(real.good, getattr(drawing, stand_in), drawing.mask), Kept)
    assert kept["perfect"] >= 18
    assert kept["empty"] <= 1


@pytest.mark.parametrize("mask", [blob(25), line([(20, 150), (90, 170), (180, 140)], 6)], ids=["blob", "line"])
def test_a_soft_pale_drawing_of_another_shape_is_kept(mask):
    drawn = CRACK.good - 0.14 * blurred(mask[..., None].float(), 1) + 0.03 * noise(5, 1)
    assert isinstance(reference_check(CRACK).of_try(CRACK.good, under(mask, drawn, CRACK.good), mask), Kept)


@pytest.mark.parametrize(
    ("real", "wrong"),
    [(CRACK, [0.2, 0.2, 0.2]), (STAIN, [0.15, 0, -0.12]), (STAIN, [-0.2, -0.2, -0.2]), (CRACK, [0.3, -0.5, -0.2])],
    ids=["bright for dark", "red for blue", "dark for blue", "red for dark"],
)
def test_another_defect_is_rejected(real, wrong):
    result = under(real.mask, real.good + torch.tensor(wrong), real.good)
    assert reference_check(real).of_try(real.good, result, real.mask) == check.NOT_THE_DEFECT


def test_a_small_defect_is_like_a_real_one_that_was_labelled_with_a_loose_box():
    loose = box(SIZE, 60, 50, 80, 100)
    reference = reference_check(CRACK._replace(mask=loose))
    kept = reference.of_try(CRACK.good, under(CRACK.mask, CRACK.good - 0.2, CRACK.good), loose)
    assert kept.resemblance.similarity > ALIKE
    redrawn = under(loose, CRACK.good.flip(0), CRACK.good)
    assert reference.of_try(CRACK.good, redrawn, loose) == check.NOT_THE_DEFECT


def test_an_open_must_cut_a_track():
    board = torch.ones(*SIZE, 3)
    board[60:72] = board[120:128] = 0
    gap = box(SIZE, 60, 40, 12, 7)
    reference = reference_check(Material(under(gap, 1.0, board), gap, board))
    cut = box(SIZE, 120, 150, 8, 10)
    assert reference.of_try(board, under(cut, 1.0, board), cut).resemblance.similarity > ALIKE
    bare = box(SIZE, 20, 150, 12, 7)
    assert reference.of_try(board, under(bare, 0.8, board), bare) == check.NOT_THE_DEFECT


def test_a_chip_on_a_rim_is_like_the_real_one_only_in_its_own_tone():
    def chipped(mask, level):
        return under(mask, level / 255, pill)

    pill = (blob(60)[..., None] * 110 / 255).expand(-1, -1, 3)
    chip, other = blob(60) & box(SIZE, 90, 160, 20, 20), blob(60) & box(SIZE, 45, 90, 14, 24)
    reference = reference_check(Material(chipped(chip, 150), chip, pill))
    similarities = [reference.of_try(pill, chipped(other, level), other).resemblance.similarity for level in (150, 240)]
    assert similarities[0] > ALIKE > similarities[1]


def test_a_weak_defect_is_kept_if_a_weak_one_was_asked_for():
    result = under(CRACK.mask, CRACK.good - 0.05, CRACK.good)
    reference = reference_check(CRACK)
    assert reference.of_try(CRACK.good, result, CRACK.mask) == check.NOT_THE_DEFECT
    assert reference.of_try(CRACK.good, result, CRACK.mask, strength=0.25).resemblance.similarity > ALIKE


def test_shares_add_up_to_one_warning_for_the_type_that_is_unlike_its_references():
    like, unlike = Resemblance(1, 1, 1), Resemblance(3, 1, 0.6)
    first, second = Tally(), Tally()
    first.count_resemblances([("chip", unlike), ("chip", unlike), ("crack", unlike)])
    second.count_resemblances([("chip", like), ("crack", like), ("crack", like)])
    (warning,) = (first + second).warnings()
    assert warning.startswith("Warning: 2 of 3 samples of 'chip' are unlike")


def test_paste_back_gathers_a_smeared_line_but_does_not_amplify_redrawn_texture():
    good, mask = CRACK.good, line([(40, 60), (160, 130)], 2)
    window = window_for(mask, Zoom((200, 200), 200))

    def pasted(change, contrast):
        return paste_back(good, mask, window, good + change, good, contrast)

    smeared = -0.3 * blurred(mask[..., None].float(), 2)
    assert float((good - pasted(smeared, 0.3))[mask].mean()) == pytest.approx(0.3, abs=0.03)
    for seed in range(10):
        redrawn = 0.06 * noise(seed, 1.5)
        assert torch.equal(pasted(redrawn, 0.3), pasted(redrawn, 0.0))


def test_a_label_sheds_no_crumbs():
    good = torch.full((*SIZE, 3), 0.5)
    spots = blob(15) | box(SIZE, 30, 30, 8, 8)
    crumbs = box(SIZE, 100, 135, 2, 3) | box(SIZE, 150, 60, 3, 3)
    sample = check.refine_mask(good, under(spots | crumbs, 0.2, good), box(SIZE, 10, 10, 180, 180))
    assert len(list(instances(sample.label))) == 2
    assert sample.label[spots].all()
    assert torch.equal(sample.pixels[crumbs], good[crumbs])


def test_a_thin_dashed_crack_stays_whole_beside_the_pit_that_it_runs_from():
    good = torch.full((*SIZE, 3), 0.5)
    dashes = line([(100, 100), (195, 10)], 1) & (torch.arange(SIZE[1]) % 9 < 5)
    defect = blob(20) | dashes
    sample = check.refine_mask(good, under(defect, 0.1, good), torch.ones(SIZE, dtype=torch.bool))
    assert sample.label[dashes].all()
    assert len(list(instances(sample.label))) == 1


def test_check_labels_compares_with_the_real_defect_if_it_is_connected():
    images = torch.stack([under(CRACK.mask, CRACK.good + change, CRACK.good) for change in (0.2, -0.2)])
    inputs = {"images": images, "labels": CRACK.mask.float(), "good_photos": CRACK.good[None]}
    assert execute(CheckLabels, **inputs)[2] == f"Kept 2 of 2. Rejected none. {CheckKind.VISIBILITY.value}"
    kept, _, report = execute(CheckLabels, **inputs, defect_photo=CRACK.photo[None], defect_mask=CRACK.mask.float())
    assert report == f"Kept 1 of 2. Rejected 1: {check.NOT_THE_DEFECT} (1). {CheckKind.REFERENCE.value}"
    assert kept[0][CRACK.mask].mean() < 0.5
    with pytest.raises(InputError, match="Connect both, or neither"):
        execute(CheckLabels, **inputs, defect_photo=CRACK.photo[None])
