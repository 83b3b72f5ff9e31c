"""Synthesize Defects on the sandbox model: its three promises, its cost, and what the model can do."""

import comfy.utils
import pytest
import torch
from graph import execute
from models import batch_sizes
from shapes import box, speckle

from flawsmith.dataset.photos import is_grey
from flawsmith.errors import InputError
from flawsmith.host.model import Checkpoint
from flawsmith.nodes import SamplePhotos, SynthesizeDefects
from flawsmith.synthesis.job import Job, settings_for
from flawsmith.synthesis.synthesizer import Synthesizer

QUICK = {"steps": 10, "ago_steps": 2, "token_steps": 2}


@pytest.fixture
def inputs(sandbox):
    photos = dict(zip(("defect_photo", "defect_mask", "good_photos"), execute(SamplePhotos), strict=True))
    return sandbox._asdict() | photos | QUICK | {"defect": "rust", "object": "washer"}


@pytest.fixture(params=["o2mag", "driftremover", "driftremover on 9 channels"])
def any_method(request, inputs, inpainting):
    return inputs | {"method": request.param.split()[0]} | (inpainting._asdict() if "9" in request.param else {})


each_method_once = pytest.mark.parametrize("any_method", ["o2mag", "driftremover on 9 channels"], indirect=True)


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
    images, labels = execute(SynthesizeDefects, **any_method | {"count": 3, "good_photos": good})
    check_promises(images, labels, good)
    assert not torch.equal(labels[0], labels[2])


@pytest.mark.parametrize(("size", "focus"), [((119, 193), False), ((256, 4096), True), ((40, 30), True)])
@each_method_once
def test_grey_photos_of_any_shape(any_method, size, focus):
    reference, mask = speckle((100, 160), 1, channels=1, level=0.7).repeat(1, 1, 3), box((100, 160), 40, 60, 16, 22)
    reference[mask] = 0.1
    good = speckle(size, 2, channels=1, level=0.7).repeat(1, 1, 1, 3)
    photos = {"defect_photo": reference[None], "defect_mask": mask.float(), "good_photos": good}
    check_promises(
        *execute(SynthesizeDefects, **any_method | photos | {"count": 1, "focus": focus, "defect": "hole"}), good
    )


@each_method_once
def test_a_sample_depends_only_on_the_inputs_the_seed_and_its_index(any_method):
    images, labels = execute(SynthesizeDefects, count=2, seed=5, **any_method)
    checkpoint, good = Checkpoint(*map(any_method.get, Checkpoint._fields)), any_method["good_photos"]

    def alone(seed):
        job = Job("rust", "washer", seed, settings=settings_for(any_method["method"], **QUICK))
        reference = any_method["defect_photo"][0], any_method["defect_mask"][0] > 0
        return Synthesizer(checkpoint, *reference, good, job, 1).sample(1, good[1])

    torch.manual_seed(99)
    again = alone(5)
    assert torch.equal(again.pixels, images[1])
    assert torch.equal(again.label, labels[1] > 0)
    assert not torch.equal(alone(6).label, again.label)


def test_an_image_costs_250_rows_at_50_steps(sandbox, inputs):
    with batch_sizes(sandbox.model.model.diffusion_model) as sizes:
        execute(SynthesizeDefects, **inputs | {"count": 2, "steps": 50, "ago_steps": 3})
    once_a_job = 3 * 2 + 50 + 2 * 50  # AGO, then the reference's inversion and its two rows a step
    assert sum(sizes) == once_a_job + 2 * 250


def test_a_window_is_inverted_once(sandbox, inputs):
    with batch_sizes(sandbox.model.model.diffusion_model) as sizes:
        one = {"count": 2, "focus": False, "good_photos": inputs["good_photos"][:1], "ago_steps": 0}
        execute(SynthesizeDefects, **inputs | one)
    assert sizes.count(1) == 2 * QUICK["steps"]


@pytest.mark.parametrize("method", ["o2mag", "driftremover"])
def test_a_model_that_draws_nothing_gets_no_label(inputs, method):
    inputs |= {"method": method, "token_steps": 0}
    model = inputs["model"].clone()
    good = inputs["good_photos"][:1] * 0 + 0.5
    flat = inputs["vae"].encode(good[:, :128, :128])
    model.set_model_sampler_post_cfg_function(lambda _: flat)
    with pytest.raises(InputError, match="no visible defect in 6 tries"):
        execute(SynthesizeDefects, **inputs | {"model": model, "good_photos": good, "steps": 2, "ago_steps": 0})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"defect_mask": torch.zeros(1, 64, 64)}, "defect_mask is empty. Paint a mask"),
        ({"defect_mask": torch.ones(1, 384, 200)}, "200 x 384, but its photo is 384 x 384"),
        ({"defect_mask": (~box((384, 384), 9, 9, 30, 30)).float()}, "Invert it"),
        ({"defect": ""}, "defect word is empty"),
        ({"good_photos": torch.zeros(1, 12, 12, 3)}, "does not fit"),
        ({"steps": 1}, "at least 2 steps"),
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
def test_one_progress_bar_with_previews_spans_the_job(inputs, monkeypatch, method, total):
    from comfy.cli_args import LatentPreviewMethod, args

    reports = []
    monkeypatch.setattr(args, "preview_method", LatentPreviewMethod.Latent2RGB)
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda *report, **_: reports.append(report))
    execute(SynthesizeDefects, count=1, method=method, **inputs)
    assert [report[:2] for report in reports] == [(done, total) for done in range(1, total + 1)]
    learning = 2 * QUICK["token_steps"] * (method == "driftremover")  # a preview would hide the loss plot
    assert [preview and preview[1].size for *_, preview in reports] == [None] * learning + [(32, 32)] * (
        total - learning
    )
