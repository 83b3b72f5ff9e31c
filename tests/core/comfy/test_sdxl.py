"""A narrow model of SDXL's shape. Its weights are random, so this says nothing of image quality."""

import pytest
import torch
from graph import PROMPT, Case, Fill, execute
from models import narrow_sdxl, random, relative_error
from safetensors.torch import load_file
from shapes import box, speckle

from flawsmith.core.comfy import passes, prompt
from flawsmith.core.comfy.embeddings import in_prompt, store
from flawsmith.core.comfy.inpainting import MaskedLatents
from flawsmith.core.comfy.model import LATENT_SIDE, attention_layers, training_sigmas, window_side
from flawsmith.core.errors import InputError
from flawsmith.core.methods.driftremover import textual_inversion as tokens
from flawsmith.core.methods.driftremover.equations.textual_inversion import batches
from flawsmith.core.methods.o2mag import ago
from flawsmith.core.methods.o2mag.triag import injected_layers
from flawsmith.nodes import AttentionToMask, CaptureAttention, SynthesizeDefects
from flawsmith.tools.benchmarks import literal


@pytest.fixture(scope="module")
def sdxl():
    with torch.inference_mode():
        return narrow_sdxl()


def vector(model, conditioning, side=128):
    return model.model.encode_adm(**conditioning[0][1], width=side, height=side)


def test_layers_and_window_come_from_the_models_structure(sdxl, narrow, sandbox):
    model, _ = sdxl
    assert len(attention_layers(model)) == 70
    assert injected_layers(model, -1) == attention_layers(model)[54:]
    assert injected_layers(narrow, -1) == attention_layers(narrow)[9:]
    assert window_side(model, sandbox.vae) == 2 * window_side(narrow, sandbox.vae)


@pytest.mark.slow
def test_a_whole_run_matches_the_literal_loop(sdxl):
    model, clip = sdxl
    case = Case(model, clip, steps=10)
    texts = {"positive": PROMPT, "negative": "smooth", "reference_cond": "a nut", "normal_cond": "a flaw", "empty": ""}
    prompts = {name: prompt.encode(clip, text) for name, text in texts.items()}
    vars(case).update({name: found[0][0] for name, found in prompts.items()})

    def unet(z, timesteps, context, **options):
        """Each row with the pooled prompt that belongs to its context."""
        rows = [next(one for one in prompts.values() if torch.equal(one[0][0][0], row)) for row in context]
        return model.model.diffusion_model(
            z, timesteps, context, torch.cat([vector(model, one) for one in rows]), **options
        )

    grafted = case.triag(model, reference_prompt=prompts["reference_cond"], normal_prompt=prompts["normal_cond"])
    actual = case.sample(case.dae(grafted), positive=prompts["positive"], negative=prompts["negative"])
    assert relative_error(actual, literal.run(unet, case, 10, first=("output", 2))) < 1e-3
    assert relative_error(actual, literal.run(unet, case, 10, first=("output", 3))) > 1e-2


def test_agos_gradient(sdxl):
    model, clip = sdxl
    (latent, noise), prompts = random(1, 2, 1, 4, 16, 16), [prompt.encode(clip, text) for text in (PROMPT, "")]
    with passes.loaded(model, latent.shape) as unet:
        objective = ago.Objective(unet, latent, *map(prompt.Encoded.of, prompts), 7.5)
        actual = objective(prompts[0][0][0], training_sigmas(model)[400], noise)[1]
    with torch.inference_mode(False), torch.enable_grad():
        unet, alpha = narrow_sdxl()[0].model.diffusion_model, literal.ALPHAS[400]
        context, z = prompts[0][0][0].clone().requires_grad_(), alpha.sqrt() * latent + (1 - alpha).sqrt() * noise
        positive, negative = (
            unet(z, torch.tensor([400.0]), row, vector(model, one).clone())
            for row, one in zip((context, prompts[1][0][0].clone()), prompts, strict=True)
        )
        (expected,) = torch.autograd.grad((negative.lerp(positive, 7.5) - noise.clone()).square().mean(), context)
    assert relative_error(actual, expected) < 1e-4


def test_a_tokens_gradient_reaches_both_encoders(sdxl, sandbox):
    model, clip = sdxl
    canvas = MaskedLatents.encode(sandbox.vae, speckle((32, 32))[None], box((32, 32), 8, 8, 12, 12)[None])
    vectors, batch = (
        prompt.word_vectors(clip, "rust"),
        next(batches(canvas.latents.shape, training_sigmas(model), 2, 0)),
    )
    with tokens.objective(model, clip, canvas) as objective:
        gradient = objective(vectors, batch)[1]
        for part in (torch.arange(96) < 32, torch.arange(96) >= 32):
            step = 2e-3 * gradient * part / (gradient * part).norm()
            rise = (objective.loss(batch, vectors + step) - objective.loss(batch, vectors - step)) / 2
            assert float(rise) == pytest.approx(float((gradient * step).sum()), rel=0.05)


def test_a_token_is_saved_as_an_sdxl_embedding(sdxl, sandbox, embeddings, monkeypatch):
    _, clip = sdxl
    for tokenizer in (clip.tokenizer.clip_l, clip.tokenizer.clip_g):
        monkeypatch.setattr(tokenizer, "embedding_directory", [str(embeddings)])
    (file,) = store(clip, "mine", prompt.word_vectors(clip, "rust"))
    text = in_prompt(file.name)
    assert sorted(load_file(embeddings / "mine.safetensors")) == ["clip_g", "clip_l"]
    torch.testing.assert_close(prompt.encode(clip, f"a {text}")[0][0], prompt.encode(clip, "a rust")[0][0])
    with pytest.raises(InputError, match="another model"):
        prompt.word_positions(sandbox.clip, text, text)


def test_guidance_and_capture(sdxl, sandbox):
    model, clip = sdxl
    fill = Fill(model, clip, sandbox.vae)
    capturing, positive = execute(CaptureAttention, model=model, clip=clip, prompt="hole", word="hole")
    guided = fill.sample(fill.aar(repeats=1, strength=50, end=1.0), model=capturing, positive=positive, steps=2)
    assert relative_error(guided["samples"], fill.sample(steps=2)["samples"]) > 1e-5
    soft = execute(AttentionToMask, latent=guided)[1]
    assert (float(soft.min()), float(soft.max())) == pytest.approx((0, 1), abs=0.2)


@pytest.mark.slow
def test_a_whole_job(sdxl, sandbox):
    model, good, mask = sdxl[0].clone(), speckle((64, 64))[None], box((64, 64), 24, 24, 14, 14)[None].float()
    model.set_attachments(LATENT_SIDE, 16)
    photos = {"defect_photo": good * (1 - mask[..., None]), "defect_mask": mask, "good_photos": good}
    inputs = {"model": model, "clip": sdxl[1], "vae": sandbox.vae, "count": 1, "steps": 2, "ago_steps": 1, **photos}
    with pytest.raises(InputError, match="not like the real defect"):  # random weights draw noise
        execute(SynthesizeDefects, **inputs)
    images, labels, _ = execute(SynthesizeDefects, check_labels=False, **inputs)
    assert labels.any()
    assert torch.equal(images[labels == 0], good[labels == 0])
