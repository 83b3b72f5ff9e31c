"""Single stages: several painted spots, the examples of Place and Augment, strength, and seeds."""

import pytest
import torch
from graph import execute
from hypothesis import given
from shapes import box, masks

from flawsmith import nodes
from flawsmith.core.errors import InputError
from flawsmith.core.placement.spots import spots

SIZE = 384, 384
SPOTS = [box(SIZE, 250, 100, 44, 44), box(SIZE, 80, 220, 40, 40)]
BOTH = (SPOTS[0] | SPOTS[1])[None].float()


@pytest.fixture(scope="module")
def washers():
    photo, mask, good = execute(nodes.SamplePhotos)
    return {"defect_photo": photo, "defect_mask": mask}, good


@given(masks(sides=(24, 96)))
def test_spots_are_disjoint_parts_of_their_mask(mask):
    covered = torch.stack(spots(mask, "mask")).sum(0)
    assert (covered <= mask).all()
    assert covered.sum() > 0.5 * mask.sum()


def test_too_many_spots_are_refused():
    specks = torch.zeros(1, *SIZE)
    specks[0, 10:-10:30, 10:-10:30] = 1
    with pytest.raises(InputError, match="separate spots, and the limit is 64"):
        execute(nodes.MaskToBox, mask=specks)


def test_each_spot_gets_its_own_box():
    assert torch.equal(execute(nodes.MaskToBox, mask=BOTH)[0], BOTH)


def test_each_spot_is_pasted_as_if_it_were_alone(washers):
    real, good = washers

    def pasted(mask):
        return execute(nodes.CutAndPaste, **real, photo=good[:1], target_mask=mask, strength=1.0, tint=0.0)[0][0]

    together = pasted(BOTH)
    for spot in SPOTS:
        assert torch.equal(together[spot], pasted(spot[None].float())[spot])


def test_each_spot_is_synthesized_as_if_it_were_alone(washers):
    real, good = washers
    (exact,) = execute(nodes.SETTINGS_NODES["paste"], variety_strength=1.0, variety_tint=0.0)

    def drawn(mask):
        return execute(
            nodes.SynthesizeDefects, **real, good_photos=good[:1], target_masks=mask, settings=exact, count=1
        )[0][0]

    together = drawn(BOTH)
    for spot in SPOTS:
        assert torch.equal(together[spot], drawn(spot[None].float())[spot])


def test_the_example_of_place_defects_varies_in_photo_and_type_with_the_seed(washers, host_folders):
    real, good = washers
    (made,) = execute(
        nodes.MakeDefectSet, defect_photos=real["defect_photo"], defect_masks=real["defect_mask"], good_photos=good
    )
    other = {"defect_photos": real["defect_photo"].flip(1), "defect_masks": real["defect_mask"].flip(1)}
    (made,) = execute(nodes.MakeDefectSet, **other, defect="stain", add_to=made)
    examples = [execute(nodes.PlaceDefects, defect_set=made, seed=seed) for seed in range(3)]
    assert len({float(example[1].sum()) for example in examples}) > 1
    assert len({int(example[4].argmax()) for example in examples}) == 2


def test_chained_augmentations_add_up_and_the_example_photo_varies():
    inputs = execute(nodes.LoadDefectSet)[0]
    assert not torch.equal(*(execute(nodes.AugmentPhotos, defect_set=inputs, seed=seed)[1] for seed in (0, 1)))
    first = execute(nodes.AugmentPhotos, defect_set=inputs, flip_vertical=True, rotate=100.0, shift=0.125)[0]
    both = execute(nodes.AugmentPhotos, defect_set=first, flip_horizontal=True, rotate=100.0, shift=0.25)[0]
    expected = {"flip_horizontal": True, "flip_vertical": True, "shift": 0.375, "rotate": 180}
    assert both.settings.augmentation.record() == expected


def test_strength_scales_only_the_defect(washers):
    real, good = washers
    images, labels, _ = execute(nodes.SynthesizeDefects, **real, good_photos=good[:2], method="paste", count=2)
    (faint,) = execute(nodes.DefectStrength, images=images, labels=labels, good_photos=good, strength=0.5)
    assert torch.allclose(faint, (images + good[:2]) / 2, atol=1e-6)


def test_a_method_that_cannot_draw_is_left_out_of_the_comparison_and_named(washers, inpainting):
    real, good = washers
    inputs = real | {"good_photos": good[:1], "target_masks": SPOTS[0][None].float(), "defect": "rust", "count": 1}
    defaults = {
        item.id: item.default for item in nodes.CompareMethods.define_schema().inputs if hasattr(item, "default")
    }
    result = nodes.CompareMethods.execute(**defaults | inpainting._asdict() | inputs | {"steps": 4, "token_steps": 0})
    assert result.args[2] == ["DriftRemover", "Paste"]
    assert result.ui.as_dict()["text"][0].startswith("O2MAG is left out: ")


def test_only_synthesize_defects_starts_with_a_seed_that_changes():
    seeds = {node: item for node in nodes.NODES for item in node.define_schema().inputs if item.id == "seed"}
    assert [node for node, seed in seeds.items() if seed.control_after_generate is True] == [nodes.SynthesizeDefects]
    assert seeds[nodes.OptimizePrompt].control_after_generate == "fixed"
