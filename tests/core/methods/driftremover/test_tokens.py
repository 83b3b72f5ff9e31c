"""Learn Defect Token: its gradient, its pictures, and the embedding that it saves."""

import os
import time

import comfy.model_management
import comfy.utils
import numpy as np
import pytest
import torch
from graph import SCALE, execute
from hypothesis import given
from models import batch_sizes, narrow_model, random, relative_error, watching
from safetensors.torch import load_file, save_file
from shapes import box, masks, seeds, speckle

from flawsmith.core.comfy import prompt
from flawsmith.core.comfy.embeddings import store
from flawsmith.core.comfy.inpainting import MaskedLatents
from flawsmith.core.comfy.model import training_sigmas
from flawsmith.core.errors import InputError
from flawsmith.core.methods.driftremover import textual_inversion as tokens
from flawsmith.core.methods.driftremover.equations.textual_inversion import CAPTIONS, batches
from flawsmith.core.methods.driftremover.views import augmented
from flawsmith.nodes import LearnDefectToken, LoadDefectToken, SamplePhotos
from flawsmith.tools.benchmarks import literal


@pytest.fixture
def inputs(inpainting, embeddings):
    photos = dict(zip(("defect_photos", "defect_masks", "good_photos"), execute(SamplePhotos), strict=True))
    return inpainting._asdict() | photos | {"defect": "rust", "object": "washer", "name": "rust", "steps": 2}


@pytest.mark.parametrize("rows", [4, 3], ids=["one pass", "two passes"])
def test_the_loss_is_the_noise_error_and_its_gradient_is_right(sandbox, rows):
    model, clip = narrow_model(inpainting=True), sandbox.clip
    canvas = MaskedLatents.encode(sandbox.vae, speckle((32, 32))[None], box((32, 32), 8, 8, 12, 16)[None])
    batch = next(batches(canvas.latents.shape, training_sigmas(model), 4, seed=0))
    start, direction = prompt.word_vectors(clip, "rust stain"), 4e-4 * random(0, 2, 64)

    def written_out(vectors):
        errors, extra = [], torch.cat([canvas.cells[None], canvas.blanked * SCALE], 1)
        for caption, sigma, noise in zip(batch.captions, batch.sigmas, batch.noise, strict=True):
            context = clip.encode_from_tokens(prompt.ending_in(clip, [CAPTIONS[caption]], vectors))
            z = (canvas.latents * SCALE + sigma * noise) / (1 + sigma**2).sqrt()
            t = int((training_sigmas(model) - sigma).abs().argmin())
            errors.append(literal.predict(model.model.diffusion_model, torch.cat([z, extra], 1), t, context) - noise)
        return torch.cat(errors).double().square().mean()

    with tokens.objective(model, clip, canvas, rows) as objective:
        assert objective.backward.rows == rows
        loss, gradient = objective(start, batch)
    direction += 4e-3 * gradient / gradient.norm()
    slope = (written_out(start + direction) - written_out(start - direction)) / 2
    assert float(loss) == pytest.approx(float(written_out(start)), rel=1e-4)
    assert float((gradient * direction).sum()) == pytest.approx(float(slope), rel=0.02)


def test_it_saves_ordinary_embeddings_and_changes_nothing_else(inputs, embeddings, monkeypatch):
    clip, reports = inputs["clip"], []
    before = prompt.encode(clip, "rust")[0][0]
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda *report, **_: reports.append(report[:2]))
    defect, good, plot = execute(LearnDefectToken, vectors=2, preset="paper", **inputs)
    assert (defect, good, plot.shape) == ("embedding:rust", "embedding:rust_good", (1, 400, 512, 3))
    assert reports == [(done, 4) for done in range(1, 5)]

    (vectors,) = load_file(embeddings / "rust.safetensors").values()
    assert 0 < (vectors - prompt.word_vectors(clip, "rust")).abs().max() < 1e-3  # two steps of 4e-4
    assert prompt.word_positions(clip, f"a nut with {defect} on it", defect) == (4, 5)
    assert (
        relative_error(prompt.encode(clip, defect)[0][0], prompt.Phrase.of_token(clip, vectors).encoded.context) < 1e-6
    )
    assert torch.equal(prompt.encode(clip, "rust")[0][0], before)
    assert not any(module._forward_pre_hooks for module in clip.cond_stage_model.modules())


def test_several_boxes_and_no_good_photos(inputs, embeddings):
    del inputs["good_photos"]
    boxes = torch.stack([box((384, 384), 90, 240, 60, 60), box((384, 384), 0, 0, 9, 2)]).float()
    photos = {"defect_photos": inputs["defect_photos"].repeat(2, 1, 1, 1), "defect_masks": boxes}
    assert execute(LearnDefectToken, **inputs | photos | {"steps": 1})[:2] == ("embedding:rust", "washer")
    assert [file.name for file in embeddings.iterdir()] == ["rust.safetensors"]


def test_no_embedding_is_ever_replaced_or_hidden(sandbox, embeddings):
    (embeddings / "mine").mkdir(parents=True)
    (embeddings / "mine" / "Dent.pt").write_text("mine")
    first, second = random(0, 2, 1, 64)
    assert [store(sandbox.clip, "crack", vectors)[0].stem for vectors in (first, second, first, second)] == [
        "crack",
        "crack_2",
    ] * 2
    assert store(sandbox.clip, "dent", first) == [embeddings / "dent_2.safetensors"]
    assert torch.equal(load_file(embeddings / "crack.safetensors")["emb_params"], first)


def test_a_pair_is_numbered_together_and_its_name_loads_the_last_one_learned(sandbox, embeddings):
    first, second, good = random(0, 3, 1, 64)
    for age, vectors in ((2, first), (1, second)):
        for file in store(sandbox.clip, "crack", vectors, good):
            os.utime(file, (time.time() - age,) * 2)
    assert LoadDefectToken.define_schema().inputs[0].options == ["crack_2.safetensors", "crack.safetensors"]
    assert execute(LoadDefectToken, name="crack") == ("embedding:crack_2", "embedding:crack_2_good")
    assert execute(LoadDefectToken, name="crack.safetensors") == ("embedding:crack", "embedding:crack_good")
    store(sandbox.clip, "crack", first, good)
    assert execute(LoadDefectToken, name="crack")[0] == "embedding:crack"
    store(sandbox.clip, "crack", first)  # alone, so the good token that is there is not its own
    assert execute(LoadDefectToken, name="crack_3", object="nut") == ("embedding:crack_3", "nut")
    with pytest.raises(InputError, match="Pick one from the list"):
        execute(LoadDefectToken, name="../crack")


def test_an_empty_name_takes_the_two_words(inputs, embeddings):
    del inputs["good_photos"]
    assert execute(LearnDefectToken, **inputs | {"name": "", "steps": 1})[0] == "embedding:washer_rust"


def test_cancel_saves_nothing_and_the_seed_repeats_a_run(inputs, embeddings):
    del inputs["good_photos"]
    with (
        watching(
            inputs["model"].model.diffusion_model.middle_block[1],
            lambda _: comfy.model_management.interrupt_current_processing(),
        ),
        pytest.raises(comfy.model_management.InterruptProcessingException),
    ):
        execute(LearnDefectToken, **inputs)
    assert not embeddings.exists()
    names = [execute(LearnDefectToken, **inputs | {"steps": 1, "seed": seed})[0] for seed in (0, 0, 1)]
    assert names == ["embedding:rust", "embedding:rust", "embedding:rust_2"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "../rust"}, "cannot name an embedding"),
        ({"name": "two words"}, "cannot name an embedding"),
        ({"defect": " "}, "defect word is empty"),
        ({"defect": "embedding:wide"}, "made for another model"),
        ({"object": "a " * 80}, "too long"),
        ({"defect_masks": torch.ones(2, 384, 384)}, "1 photos and 2 masks"),
        ({"good_photos": torch.zeros(1, 12, 12, 3)}, "does not fit"),
    ],
)
def test_bad_input_is_refused_before_any_learning(inputs, embeddings, change, message):
    embeddings.mkdir()
    save_file({"emb_params": torch.ones(1, 768)}, embeddings / "wide.safetensors")
    with batch_sizes(inputs["model"].model.diffusion_model) as sizes, pytest.raises(InputError, match=message):
        execute(LearnDefectToken, **inputs | change)
    assert not sizes


@given(masks(sides=(24, 64)), seeds)
def test_a_augmented_picture_keeps_its_mask_on_its_defect(mask, seed):
    pixels, turned = augmented(mask[..., None].expand(-1, -1, 3).float(), mask, np.random.default_rng(seed))
    assert turned.any()
    assert pixels[turned].mean() > 0.4
