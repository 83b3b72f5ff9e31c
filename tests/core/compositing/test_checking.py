"""Check Labels and Contact Sheet."""

import pytest
import torch
from graph import execute
from hypothesis import given
from shapes import box, masks, seeds, speckle

from flawsmith.core.comfy.sampling import through_vae
from flawsmith.core.compositing import check
from flawsmith.core.compositing.verdict import CheckKind
from flawsmith.core.errors import InputError
from flawsmith.nodes import CheckLabels, ContactSheet

SIZE = 90, 122
GOOD = torch.stack([speckle(SIZE, seed) for seed in range(2)])
SPOT, CLAIMED = box(SIZE, 30, 40, 14, 20), box(SIZE, 20, 30, 40, 50)


def painted(photo, mask, change=-0.3):
    return photo + change * mask[..., None]


@given(masks(), seeds)
def test_a_loose_label_is_tightened_to_a_known_change(mask, seed):
    good = speckle(mask.shape, seed)
    sample = check.check(good, painted(good, mask), torch.ones_like(mask))
    assert (sample.label ^ mask).sum() <= 0.1 * mask.sum() + 4  # a pinhole is filled, and a lone pixel undone
    assert torch.equal(sample.pixels, painted(good, mask & sample.label))


def test_a_spill_joins_the_label_and_a_change_elsewhere_is_undone():
    spill, stray = box(SIZE, 30, 40, 14, 70), box(SIZE, 75, 5, 8, 8)
    images, labels, _ = execute(
        CheckLabels, images=painted(GOOD[1], spill | stray)[None], labels=CLAIMED.float(), good_photos=GOOD
    )
    assert torch.equal(labels[0] > 0, spill)
    assert torch.equal(images[0], painted(GOOD[1], spill))


def test_samples_with_no_defect_are_dropped_and_counted():
    rough = torch.stack([speckle(SIZE, seed, spread=0.5) for seed in range(2)])
    redrawn = torch.where(CLAIMED[..., None], speckle(SIZE, 9, spread=0.5), rough[0])
    images = [rough[0], painted(rough[1], SPOT), painted(rough[0], SPOT, 6 / 255), redrawn, speckle(SIZE, level=0.1)]
    kept, labels, report = execute(CheckLabels, images=torch.stack(images), labels=CLAIMED.float(), good_photos=rough)
    assert (len(kept), torch.equal(labels[0] > 0, SPOT)) == (1, True)
    reasons = check.NO_CHANGE, check.TOO_FAINT, check.ONLY_REDRAWN, check.OTHER_PHOTO
    counts = ", ".join(f"{reason} (1)" for reason in reasons)
    assert report == f"Kept 1 of 5. Rejected 4: {counts}. {CheckKind.VISIBILITY.value}"


def test_the_vaes_own_error_is_no_defect(sandbox):
    rough = speckle(SIZE, channels=1, spread=0.6).repeat(1, 1, 1, 3)
    inputs = {"labels": CLAIMED.float(), "good_photos": rough, "vae": sandbox.vae}
    blurred = through_vae(sandbox.vae, rough[0])
    assert (blurred - rough).abs().mean() > 0.05
    with pytest.raises(InputError, match="Kept 0 of 1"):
        execute(CheckLabels, images=blurred[None], **inputs)
    (image,), (label,), _ = execute(CheckLabels, images=painted(blurred, SPOT, -0.4)[None], **inputs)
    assert ((label > 0) ^ SPOT).sum() < 0.1 * SPOT.sum()
    assert torch.equal(image[label == 0], rough[0][label == 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"labels": torch.ones(3, *SIZE)}, "2 photos and 3 masks"), ({"good_photos": GOOD[:, :50]}, "122 x 90.*122 x 50")],
)
def test_wrong_wiring_is_named(change, message):
    with pytest.raises(InputError, match=message):
        execute(CheckLabels, **{"images": GOOD, "labels": SPOT.float(), "good_photos": GOOD} | change)


def test_the_sheet_shows_reference_good_photo_result_and_outline(host_folders):
    def flat(*colour):
        return torch.tensor(colour).expand(1, *SIZE, 3)

    result = torch.where(SPOT[..., None], flat(0.0, 0, 1), flat(0.0, 1, 0))
    real = {"defect_photo": flat(1.0, 0, 0), "defect_mask": SPOT.float()}
    ((sheet,),) = execute(ContactSheet, images=result, labels=SPOT.float(), good_photos=flat(0.0, 1, 0), **real)
    panels = sheet.chunk(4, dim=1)
    assert [panel[len(panel) // 2, panel.shape[1] // 2].argmax() for panel in panels[:3]] == [0, 1, 2]
    is_outlined = [bool(((panel[..., 0] > 0.9) & (panel[..., 2] > 0.7))[30:].any()) for panel in panels]
    assert is_outlined == [True, False, False, True]
