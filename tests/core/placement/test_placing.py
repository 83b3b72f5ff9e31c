"""Where defects go, on drawn parts whose outlines are known."""

import numpy as np
import pytest
import torch
from graph import execute
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage
from shapes import box, masks, seeds, speckle

from flawsmith.core.compositing.cut_paste import Jitter, SourcePatch
from flawsmith.core.data import memory
from flawsmith.core.data.augment import Augmentation, Move
from flawsmith.core.data.instances import instances
from flawsmith.core.data.masks import bounding_box
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.errors import InputError
from flawsmith.core.placement.config import Placement
from flawsmith.core.placement.outline import Outline, Warp
from flawsmith.core.placement.planner import Planner
from flawsmith.core.placement.plans import Try
from flawsmith.core.placement.raster import whole
from flawsmith.core.placement.references import separated
from flawsmith.nodes import AugmentPhotos, LoadDefectSet, PlaceDefects, SynthesizeDefects

SIZE = 360, 400
RUST = torch.tensor([0.5, 0.2, 0.1])
PARTS = {
    "bar": lambda pen: pen.rectangle((80, 165, 320, 195), fill=255),
    "thin": lambda pen: pen.rectangle((60, 175, 340, 185), fill=255),
    "ring": lambda pen: pen.ellipse((90, 70, 310, 290), outline=255, width=45),
    "small": lambda pen: pen.rectangle((100, 160, 140, 200), fill=255),
    "disc": lambda pen: pen.ellipse((70, 50, 330, 310), fill=255),
    "screw": lambda pen: [
        pen.polygon([(70, 180), (110, 166), (300, 166), (300, 194), (110, 194)], fill=255),
        pen.rectangle((300, 150, 325, 210), fill=255),
    ],
}


def drawn(draw, turn=0):
    image = Image.new("L", SIZE[::-1])
    draw(ImageDraw.Draw(image))
    return torch.from_numpy(np.array(image.rotate(turn)) > 0)


def photo_of(part, colour=0.7, backdrop=0.1):
    light = 1 + 0.04 * torch.linspace(-1, 1, SIZE[1])[:, None]
    return (torch.where(part[..., None], colour, backdrop) * light + speckle(SIZE, level=0, spread=0.03)).clamp(0, 1)


def planner(reference, defect, good, *, seed=0, allowed=None, shapes=(), augmentation=None, paint=RUST, **placement):
    defects = defect if isinstance(defect, list) else [defect]
    real = memory.real_defects([torch.where(one[..., None], paint, reference) for one in defects], defects, Photo.of)
    inputs = DefectSet({"flaw": real}, memory.good_photos([good], Photo.of), memory.mask_files(shapes, "mask"))
    inputs = inputs if allowed is None else inputs.within(memory.mask_files([allowed], "region")[0])
    return Planner(separated(inputs), Placement(**placement), augmentation, seed=seed)


def plans(*arguments, count=6, **options):
    made = planner(*arguments, **options)
    return [made.plan(Try("flaw", index)) for index in range(count)]


def targets(*arguments, **options):
    return [plan.mask() for plan in plans(*arguments, **options)]


@given(
    st.sampled_from(["bar", "thin", "ring", "small"]),
    st.sampled_from([0, 37, 180]) | st.integers(0, 359),
    st.sampled_from([(0.7, 0.1), (0.8, 0.92), (0.2, 0.9)]),
    st.sampled_from(["reference", "perlin", "scratch", "box"]),
    seeds,
)
def test_a_defect_lands_on_the_part(name, turn, shades, shape, seed):
    defect = box(SIZE, 177, 108, 7, 12) if name == "thin" else box(SIZE, 174, 108, 10, 14)
    reference, part = photo_of(drawn(PARTS[name]), *shades), drawn(PARTS[name], turn)
    (mask,) = targets(reference, defect, photo_of(part, *shades), seed=seed, shape=shape, count=1)
    assert part[mask].float().mean() >= (0.98 if name == "thin" else 1)


@pytest.mark.parametrize(("name", "turn", "shades"), [("thin", 37, (0.7, 0.1)), ("small", 180, (0.8, 0.92))])
def test_so_do_the_labels_of_finished_samples(sandbox, name, turn, shades):
    defect, part = box(SIZE, 177, 108, 7, 12), drawn(PARTS[name], turn)
    reference = torch.where(defect[..., None], RUST, photo_of(drawn(PARTS[name]), *shades))
    photos = {
        "defect_photo": reference[None],
        "defect_mask": defect.float(),
        "good_photos": photo_of(part, *shades)[None],
    }
    labels = execute(SynthesizeDefects, **sandbox._asdict(), **photos, count=4, preset="fast")[1]
    assert (labels * part).sum() >= 0.98 * labels.sum()


@pytest.mark.parametrize("turn", [0, 37, 180])
def test_a_defect_on_a_screws_tip_goes_to_the_tip(turn):
    part, screw = drawn(PARTS["screw"], turn), drawn(PARTS["screw"])
    tip = drawn(lambda pen: pen.rectangle((60, 150, 125, 210), fill=255), turn)
    for mask in targets(photo_of(screw), screw & box(SIZE, 0, 80, 360, 18), photo_of(part)):
        assert part[mask].float().mean() >= 0.98
        assert tip[mask].all()


@pytest.mark.parametrize("shape", ["reference", "perlin", "box"])
def test_a_chip_goes_all_round_the_rim_and_reaches_it(shape):
    disc = drawn(PARTS["disc"])
    chip = disc & drawn(lambda pen: pen.ellipse((52, 158, 92, 202), fill=255))
    depth = torch.from_numpy(ndimage.distance_transform_edt(disc))
    found = targets(photo_of(disc), chip, photo_of(disc), count=10, shape=shape, paint=torch.tensor(0.1))
    if shape == "reference":  # its mask reaches a little into the backdrop, so that no sliver of the rim is left
        assert all(ndimage.distance_transform_edt(~disc)[mask].max() <= 10 for mask in found)
        found = [mask & disc for mask in found]
    assert all(
        disc[mask].float().mean() >= 0.98 and depth[mask].min() <= 3 and depth[mask].max() < 50 for mask in found
    )
    assert len({(mask.nonzero().float().mean(0) > torch.tensor([180, 200])).numpy().tobytes() for mask in found}) >= 3
    anywhere = targets(photo_of(disc), chip, photo_of(disc), count=10, where="anywhere_on_part")
    assert max(depth[mask].min() for mask in anywhere) > 20


def test_a_defect_keeps_off_a_printed_label_on_a_pale_part():
    def labelled(turn):
        sticker = drawn(lambda pen: pen.rectangle((170, 110, 280, 250), fill=255), turn)
        return torch.where(sticker[..., None], torch.tensor([0.1, 0.2, 0.7]), photo_of(disc, 0.75, 0.92)), sticker

    disc = drawn(PARTS["disc"])
    photo, sticker = labelled(120)
    assert all((disc & ~sticker)[mask].all() for mask in targets(labelled(0)[0], box(SIZE, 170, 110, 16, 16), photo))


def test_a_defect_from_a_texture_lands_on_another_objects_part():
    part = drawn(PARTS["ring"])
    assert all(part[mask].all() for mask in targets(speckle(SIZE), box(SIZE, 90, 90, 14, 20), photo_of(part)))


def test_a_part_that_is_tiny_in_a_large_frame_is_found():
    photo, part = torch.full((1500, 2000, 1), 0.9), box((1500, 2000), 300, 1400, 14, 160)
    photo[part] = 0.4
    defect = box(part.shape, 304, 1460, 6, 9)
    assert all(part.flip(1)[mask].all() for mask in targets(photo, defect, photo.flip(1), paint=torch.tensor(0.1)))


def test_on_a_texture_defects_go_anywhere_but_onto_a_margin():
    photo = speckle((200, 600), 2)
    photo[:, :60] = 1
    found = torch.stack(targets(speckle((200, 600), 1), box((200, 600), 90, 300, 30, 30), photo, count=20)).any(0)
    assert not found[:, :60].any()
    assert all(third.any() for third in found[:, 60:].chunk(3, dim=1))


def test_a_defect_stays_off_the_parts_shadow():
    part, shadow = box((300, 300), 80, 60, 140, 110), box((300, 300), 90, 170, 140, 50)
    photo = torch.tensor([0.85, 0.8, 0.25]).repeat(300, 300, 1)
    photo[shadow] *= torch.tensor([0.65, 0.6, 0.45])
    photo[part] = torch.tensor([0.8, 0.7, 0.5])
    assert all(part[mask].all() for mask in targets(photo, box((300, 300), 140, 155, 14, 14), photo, count=30))


@given(masks(sides=(24, 80)), seeds, st.booleans())
def test_any_shape_lies_in_the_allowed_region_at_about_its_size(defect, seed, boxed):
    defect, region = torch.nn.functional.pad(defect, (40,) * 4), box(SIZE, 20, 80, 260, 300)
    photos = speckle(defect.shape), defect, photo_of(drawn(PARTS["small"]))
    (mask,) = targets(*photos, seed=seed, allowed=region, shape="box" if boxed else "reference", count=1)
    assert region[mask].all()
    variety = Placement().size_variety ** 2
    assert (
        torch.equal(bounding_box(mask), mask)
        if boxed
        else 0.8 / variety <= mask.sum() / defect.sum() <= 1.3 * variety + 4 / defect.sum()
    )


@given(masks(), st.floats(-3, 3), st.floats(0.5, 2), st.floats(-0.01, 0.01))
def test_a_warp_can_be_undone(mask, angle, stretch, curve):
    warp, points = Warp(torch.tensor([stretch, -1.0]), curve, 2, 0.3, angle, torch.ones(2)), Outline(mask).probes
    torch.testing.assert_close(warp.backward(warp.forward(points)), points, atol=1e-2, rtol=0)


@given(st.floats(0, 7), st.floats(0.6, 1.1))
def test_a_one_pixel_line_stays_unbroken(angle, scale):
    line = Outline(drawn(lambda pen: pen.line((20, 30, 120, 70), fill=255)))
    assert ndimage.label(line.draw(Warp(torch.full((2,), scale), angle=angle))[0], np.ones((3, 3)))[1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"allowed": box(SIZE, 9, 9, 12, 12)},
            r"defect photo 1 \(110 x 110 px\) does not fit in the allowed region of good photo 1",
        ),
        ({}, "Nothing in this photo looks like|in good photo 1 \\(400 x 360 px"),
        ({"per_image": 9}, "does not fit 9 times"),
    ],
)
def test_a_defect_with_no_room_is_refused(options, message):
    side = 20 if "per_image" in options else 110
    with pytest.raises(InputError, match=message):
        targets(
            photo_of(drawn(PARTS["disc"])), box(SIZE, 130, 150, side, side), photo_of(drawn(PARTS["small"])), **options
        )


@pytest.mark.parametrize("shape", ["reference", "scratch"])
def test_several_defects_stay_separate_instances(shape):
    disc = photo_of(drawn(PARTS["disc"]))
    for mask in targets(disc, box(SIZE, 170, 120, 14, 20), disc, per_image=4, shape=shape, count=3):
        assert len(list(instances(mask))) == 4


def test_each_spot_of_a_mask_is_a_target_with_the_reference_most_like_it():
    """Two strokes side by side are two spots, however long they are, and a speck is none."""
    real = [box(SIZE, 99, 99, 30, 30), box(SIZE, 99, 99, 3, 130)]
    spots = [box(SIZE, 200, 9, 35, 30), box(SIZE, 9, 9, 5, 120), box(SIZE, 29, 9, 4, 120)]
    given = speckle(SIZE), real, speckle(SIZE, 1)
    mask = spots[0] | spots[1] | spots[2] | box(SIZE, 300, 300, 2, 2)
    (plan,) = plans(*given, shapes=[mask], shape="masks", count=1)
    assert [target.reference for target in plan.targets] == [0, 1, 1]
    assert all(torch.equal(one.mask.within(whole(SIZE)), spot) for one, spot in zip(plan.targets, spots, strict=True))
    (plan,) = plans(*given, shapes=[mask], shape="masks", count=1, allowed=box(SIZE, 0, 0, 100, 400))
    assert torch.equal(plan.mask(), spots[1] | spots[2])
    moved = plans(*given, shapes=[mask], shape="moved_masks", count=4)
    assert [len(list(instances(plan.mask()))) for plan in moved] == [1] * 4
    assert {plan.targets[0].reference for plan in moved} == {0, 1}


def test_each_target_gets_the_reference_most_like_it():
    real = [box(SIZE, 99, 99, 20, 20), box(SIZE, 99, 99, 3, 130), box(SIZE, 99, 99, 70, 70)]
    own = [box(SIZE, 9, 9, 100, 4), box(SIZE, 200, 9, 60, 75), box(SIZE, 50, 200, 17, 22)]
    for shape in ("masks", "moved_masks"):
        made = plans(speckle(SIZE), real, speckle(SIZE, 1), shapes=own, shape=shape, count=3)
        assert [plan.targets[0].reference for plan in made] == [1, 2, 0]
        assert [torch.equal(plan.mask(), mask) for plan, mask in zip(made, own, strict=True)] == [shape == "masks"] * 3
    assert sorted(plan.targets[0].reference for plan in plans(speckle(SIZE), real, speckle(SIZE, 1), count=3)) == [
        0,
        1,
        2,
    ]


@settings(max_examples=15)
@given(seeds)
def test_the_allowed_region_moves_with_its_photo(seed):
    region, photo = box(SIZE, 120, 100, 60, 90), speckle(SIZE, level=0.2)
    photo[region] += 0.6
    moves = {
        "augmentation": Augmentation(flip_horizontal=True, flip_vertical=True, shift=0.1, rotate=180),
        "allowed": region,
        "seed": seed,
    }
    (plan,) = plans(speckle(SIZE), box(SIZE, 99, 99, 30, 40), photo, count=1, **moves)
    assert plan.move != Move()
    assert plan.photo.pixels()[plan.mask()].min() > 0.4


@given(st.booleans(), st.booleans(), st.integers(0, 9))
def test_flips_and_shifts_resample_nothing(horizontal, vertical, down):
    photo = Photo.of(speckle((40, 31), spread=1))
    flipped = np.flip(photo.array, [axis for axis, flip in enumerate((vertical, horizontal)) if flip])
    moved = Move(horizontal, vertical, down=down / 40).photo(photo)
    assert np.array_equal(moved.array[down:], flipped[: 40 - down])


def test_the_nodes_pass_their_settings_on_and_augmenting_is_off_by_default(host_folders):
    defect_set, region = execute(LoadDefectSet)[0], box((384, 384), 20, 30, 150, 120)
    defect_set, good, target, real, mask, _ = execute(
        PlaceDefects, defect_set=defect_set, shape="perlin", allowed=region.float()
    )
    assert region[target[0] > 0].all()
    assert (good.shape, real.shape, mask.shape) == ((1, 384, 384, 3), (1, 384, 384, 3), (1, 384, 384))
    _, same, allowed = execute(AugmentPhotos, defect_set=defect_set)
    assert torch.equal(same, good)
    assert torch.equal(allowed[0] > 0, region)
    defect_set, flipped, allowed = execute(AugmentPhotos, defect_set=defect_set, flip_horizontal=True)
    assert torch.equal(flipped, good.flip(2))
    assert torch.equal(allowed[0] > 0, region.flip(1))
    assert (defect_set.settings.placement.shape, defect_set.settings.augmentation.flip_horizontal) == ("perlin", True)


def test_a_defect_keeps_its_angle_to_the_grain():
    brushed = speckle((1, SIZE[1]), spread=0.3).expand(SIZE[0], -1, -1)
    for photo, along in ((brushed, 0), (brushed.transpose(0, 1), 1)):
        for mask in targets(brushed, box(SIZE, 100, 200, 80, 4), photo):
            spread = mask.nonzero().float().std(0)
            assert spread[along] > 1.5 * spread[1 - along]


def test_what_a_tight_mask_leaves_of_a_defect_is_not_taken_for_a_part():
    texture, part = speckle(SIZE, spread=0.03), drawn(PARTS["disc"])
    texture[95:113, 95:125] = 1
    depth = torch.from_numpy(ndimage.distance_transform_edt(part))
    assert min(depth[mask].min() for mask in targets(texture, box(SIZE, 99, 99, 10, 22), photo_of(part))) > 3


@pytest.mark.parametrize("shape", ["reference", "perlin", "scratch"])
def test_a_bent_cracks_dark_middle_fills_any_shape(shape):
    def arc(width):
        return drawn(
            lambda pen: pen.arc(
                (100 - width / 2, 100 - width / 2, 260 + width / 2, 260 + width / 2), 0, 110, 255, width
            )
        )

    surface = torch.full((*SIZE, 3), 0.7)
    reference = torch.where(arc(3)[..., None], 0.1, surface)
    patch = SourcePatch(Photo.of(reference), arc(5))
    for plan in plans(reference, arc(5), surface, shape=shape, count=3):
        warped = patch.pasted(
            Photo.exact(surface), (slice(0, SIZE[0]), slice(0, SIZE[1])), plan.targets[0].mask, Jitter()
        )
        assert warped[plan.mask()].mean() < 0.5
        assert torch.equal(warped[~plan.mask()], surface[~plan.mask()])
