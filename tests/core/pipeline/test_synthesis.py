"""Synthesize Defects on the sandbox model: its three promises, its cost, and what the model can do."""

from itertools import combinations

import comfy.utils
import pytest
import torch
from graph import execute
from models import batch_sizes, watching
from shapes import box, speckle

from flawsmith.core.comfy.model import LATENT_SIDE, Checkpoint
from flawsmith.core.compositing.verdict import CheckKind
from flawsmith.core.data import memory, samples
from flawsmith.core.data.masks import read_mask
from flawsmith.core.data.photos import Photo, is_grey
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.errors import InputError
from flawsmith.core.methods import METHODS
from flawsmith.core.methods.o2mag import generator, triag
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.pipeline.pipeline import Pipeline, SampleId
from flawsmith.nodes import SamplePhotos, SynthesizeDefects

QUICK = {"steps": 10, "ago_steps": 2, "token_steps": 2, "preset": "paper"}


@pytest.fixture
def inputs(sandbox):
    photos = dict(zip(("defect_photo", "defect_mask", "good_photos"), execute(SamplePhotos), strict=True))
    return sandbox._asdict() | photos | QUICK | {"defect": "rust", "object": "washer"}


@pytest.fixture(params=["o2mag", "paste", "driftremover", "driftremover on 9 channels"])
def any_method(request, inputs, inpainting):
    return inputs | {"method": request.param.split()[0]} | (inpainting._asdict() if "9" in request.param else {})


each_method_once = pytest.mark.parametrize(
    "any_method", ["o2mag", "paste", "driftremover on 9 channels"], indirect=True
)


def check_promises(images, labels, goods):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        good = goods[index % len(goods)]
        assert image.shape == good.shape
        assert is_grey(image) == is_grey(good)
        assert label.unique().tolist() == [0, 1]
        assert torch.equal(image[label == 0], good[label == 0])
        assert (image - good)[label == 1].abs().amax(1).mean() > 0.08


def test_samples_keep_the_promises_and_differ(any_method):
    good = any_method["good_photos"][:2]
    images, labels, _ = execute(SynthesizeDefects, **any_method | {"count": 3, "good_photos": good})
    check_promises(images, labels, good)
    assert not torch.equal(labels[0], labels[2])


@pytest.mark.parametrize(("size", "focus"), [((119, 193), False), ((256, 4096), True), ((40, 30), True)])
@each_method_once
@pytest.mark.slow
def test_grey_photos_of_any_shape(any_method, size, focus):
    reference, mask = speckle((100, 160), 1, channels=1, level=0.7).repeat(1, 1, 3), box((100, 160), 40, 60, 16, 22)
    reference[mask] = 0.1
    good = speckle(size, 2, channels=1, level=0.7).repeat(1, 1, 1, 3)
    photos = {"defect_photo": reference[None], "defect_mask": mask.float(), "good_photos": good}
    check_promises(
        *execute(SynthesizeDefects, **any_method | photos | {"count": 1, "focus": focus, "defect": "hole"})[:2], good
    )


@each_method_once
@pytest.mark.slow
def test_a_sample_depends_only_on_the_inputs_the_seed_and_its_index(any_method):
    images, labels, _ = execute(SynthesizeDefects, count=2, seed=5, **any_method)
    checkpoint, good = Checkpoint(*map(any_method.get, Checkpoint._fields)), any_method["good_photos"]

    def alone(seed):
        kind = METHODS[any_method["method"]]
        real = memory.real_defects(any_method["defect_photo"], any_method["defect_mask"] > 0, Photo.exact)
        inputs = DefectSet({"rust": real}, memory.good_photos(good, Photo.exact))
        method = kind(kind.defaults().taking(QUICK))
        job = Job(inputs, method, JobSettings(object="washer", seed=seed), photos_in_turn=True)
        return next(Pipeline(job, checkpoint).samples([SampleId("rust", 1)]))

    torch.manual_seed(99)
    again = alone(5)
    assert torch.equal(again.photo.pixels(), images[1])
    assert torch.equal(again.label, labels[1] > 0)
    assert not torch.equal(alone(6).label, again.label)


@pytest.mark.slow
def test_an_image_costs_250_rows_at_50_steps(sandbox, inputs):
    inputs |= {"model": sandbox.model.clone(), "check_labels": False}
    inputs["model"].set_attachments(LATENT_SIDE, 8)  # only the rows are counted
    with batch_sizes(sandbox.model.model.diffusion_model) as sizes:
        execute(SynthesizeDefects, **inputs | {"count": 2, "steps": 50, "ago_steps": 3})
    once_a_job = 3 * 2 + 50 + 2 * 50  # AGO, then the reference's inversion and its two rows a step
    assert sum(sizes) == once_a_job + 2 * 250


def test_a_window_is_inverted_once_and_its_masks_share_its_branch(sandbox, inputs):
    with batch_sizes(sandbox.model.model.diffusion_model) as sizes:
        one = {"count": 2, "focus": False, "good_photos": inputs["good_photos"][:1], "ago_steps": 0}
        execute(SynthesizeDefects, **inputs | one)
    steps = QUICK["steps"]
    assert sum(sizes) == 2 * (steps + 2 * steps) + 2 * 2 * steps  # each photo's inversion and branch, and two targets


@pytest.mark.parametrize("method", ["o2mag", "driftremover"])
def test_a_model_that_draws_nothing_gets_no_label(inputs, method):
    inputs |= {"method": method, "token_steps": 0}
    model = inputs["model"].clone()
    good = inputs["good_photos"][:1] * 0 + 0.5
    flat = inputs["vae"].encode(good[:, :128, :128])
    model.set_model_sampler_post_cfg_function(lambda _: flat)
    with pytest.raises(InputError, match=r"1 of 1 samples .* Rejected 12: no visible defect \(12\)"):
        execute(
            SynthesizeDefects, count=1, **inputs | {"model": model, "good_photos": good, "steps": 2, "ago_steps": 0}
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"defect_mask": torch.zeros(1, 64, 64)}, "defect_mask is empty. Paint a mask"),
        ({"defect_mask": torch.ones(1, 384, 200)}, "200 x 384, but its photo is 384 x 384"),
        ({"defect_mask": (~box((384, 384), 9, 9, 30, 30)).float()}, "Invert it"),
        ({"defect": ""}, "defect word is empty"),
        ({"good_photos": torch.zeros(1, 12, 12, 3)}, "does not fit"),
        ({"steps": 1}, "steps must be a whole number from 2 to 500"),
        ({"count": 4096}, "too many to hold"),
    ],
)
@pytest.mark.parametrize("method", ["o2mag", "driftremover"])
def test_bad_input_is_refused_before_any_model_work(sandbox, inputs, change, message, method):
    with batch_sizes(sandbox.model.model.diffusion_model) as sizes, pytest.raises(InputError, match=message):
        execute(SynthesizeDefects, **inputs | change, method=method)
    assert not sizes


def test_o2mag_refuses_an_inpainting_model(inputs, inpainting):
    with pytest.raises(InputError, match="only with DriftRemover"):
        execute(SynthesizeDefects, **inputs | inpainting._asdict())


@pytest.mark.parametrize(("method", "total"), [("o2mag", 2 + 3 * 10), ("driftremover", 2 * 2 + 10)])
@pytest.mark.slow
def test_one_progress_bar_with_previews_spans_the_job(inputs, monkeypatch, method, total):
    from comfy.cli_args import LatentPreviewMethod, args

    reports = []
    monkeypatch.setattr(args, "preview_method", LatentPreviewMethod.Latent2RGB)
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda *report, **_: reports.append(report))
    (image,), *_ = execute(SynthesizeDefects, count=1, method=method, **inputs)
    done, expected, (_, finished, _) = reports.pop()  # which stays on the node
    assert (done, expected, finished) == (total, total, Photo.of(image).image())
    assert [done for done, *_ in reports] == list(range(1, total + 1))
    assert all(done <= expected <= total for done, expected, _ in reports)
    assert reports[-1][1] == total
    learning = 2 * QUICK["token_steps"] * (method == "driftremover")  # a preview would hide the loss plot
    assert [preview and preview[1].size for *_, preview in reports] == [None] * learning + [(32, 32)] * (
        total - learning
    )


@pytest.mark.parametrize("preset", ["paper", "seeded", "fast"])
@pytest.mark.slow
def test_a_long_thin_crack_comes_out_strong(inputs, preset):
    reference, mask = speckle((500, 500), 1, level=0.7), box((500, 500), 250, 50, 3, 400)
    reference[mask] = 0.1
    good = speckle((500, 500), 2, level=0.7)[None]
    photos = {"defect_photo": reference[None], "defect_mask": mask.float(), "good_photos": good, "defect": "crack"}
    (image,), (label,), _ = execute(
        SynthesizeDefects, **inputs | photos | {"preset": preset}, count=1, target_masks=mask.T.float()
    )
    assert label.sum() > 0.6 * mask.sum()
    assert (good[0] - image)[label > 0].mean() > 0.2


@pytest.mark.slow
def test_a_tiny_defect_in_a_large_photo_is_drawn(inputs):
    reference, mask = speckle((2048, 2448), 1, 1, level=0.7, spread=0.03), box((2048, 2448), 900, 2000, 4, 4)
    good = reference.flip(0)[None]
    reference[mask] = 0.1
    photos = {"defect_photo": reference[None], "defect_mask": mask.float(), "good_photos": good, "defect": "hole"}
    images, labels, _ = execute(SynthesizeDefects, **inputs | photos, count=1, target_masks=mask.flip(1).float())
    check_promises(images, labels, good)
    assert 8 <= labels.sum() <= 40


@pytest.mark.parametrize("preset", ["paper", "fast"])
@pytest.mark.slow
def test_eight_seeds_give_eight_defects_in_one_mask_and_a_seed_repeats(inputs, preset):
    inputs |= {"good_photos": inputs["good_photos"][:1], "count": 1, "preset": preset, "steps": 4, "ago_steps": 0}
    target = read_mask(samples.TARGET_MASK)
    made = [execute(SynthesizeDefects, **inputs, seed=seed % 8, target_masks=target.float())[:2] for seed in range(9)]
    assert not any((label[0] > 0)[~target].any() for _, label in made)
    assert torch.equal(made[0][0], made[8][0])
    assert all((one[0] - two[0])[0, target].abs().mean() > 0.004 for one, two in combinations(made[:8], 2))


def test_transparent_photos_keep_their_alpha_and_print_on_white_is_untouched(inputs):
    def with_alpha(images):
        return torch.cat([images, speckle(images.shape[1:3], channels=1).expand(len(images), -1, -1, 1)], dim=3)

    good = inputs["good_photos"][:1].clone()
    good[:, :30], good[:, 8:20, 10:300:7] = 1, 0
    photos = {"defect_photo": with_alpha(inputs["defect_photo"]), "good_photos": with_alpha(good)}
    images, labels, _ = execute(SynthesizeDefects, **inputs | photos, count=1)
    check_promises(images, labels, photos["good_photos"])
    assert torch.equal(images[..., 3], photos["good_photos"][..., 3])


def test_without_the_check_the_label_is_the_target_mask(inputs):
    target = read_mask(samples.TARGET_MASK).float()
    _, (label,), report = execute(SynthesizeDefects, **inputs, count=1, check_labels=False, target_masks=target)
    assert torch.equal(label, target)
    assert report.endswith(f"Rejected none. {CheckKind.NONE.value}")


@pytest.mark.parametrize("preset", ["paper", "seeded", "fast"])
@pytest.mark.slow
def test_a_batch_gives_each_samples_own_result_and_shrinks_when_memory_runs_out(inputs, monkeypatch, preset):
    inputs |= {"count": 5, "preset": preset, "steps": 5, "ago_steps": 0}
    alone = execute(SynthesizeDefects, **inputs, check_labels=False)[0]
    for module in (generator, triag):
        monkeypatch.setattr(module, "batches_pay", lambda _: True)
    prompts = 1 if preset == "fast" else 2

    def small_card(x):
        if len(x) > 3 * prompts:
            raise torch.cuda.OutOfMemoryError

    unet = inputs["model"].model.diffusion_model
    with batch_sizes(unet) as sizes, watching(unet, small_card):
        together = execute(SynthesizeDefects, **inputs, check_labels=False)[0]
    assert max(sizes) > 3 * prompts
    assert 2 * prompts in sizes
    assert (together - alone).abs().max() < 2e-3
