"""What the shipped sandbox model has learned."""

import numpy as np
import pytest
import torch
from graph import execute, execute_once
from models import random
from shapes import box

import nodes as host_nodes
from flawsmith.core.comfy import passes, prompt
from flawsmith.core.comfy.inpainting import MaskedLatents
from flawsmith.core.comfy.model import attention_layers, training_sigmas, window_side
from flawsmith.core.comfy.sandbox import WEIGHTS
from flawsmith.core.data import samples
from flawsmith.core.data.photos import read_photo
from flawsmith.core.diffusion.attention import attend, split_heads
from flawsmith.core.diffusion.cells import touched
from flawsmith.core.methods.driftremover import DriftRemover
from flawsmith.core.methods.driftremover.config import DriftRemoverConfig
from flawsmith.core.methods.driftremover.generator import DriftRemoverGenerator
from flawsmith.core.methods.driftremover.views import Views
from flawsmith.core.methods.o2mag.config import O2MAGConfig
from flawsmith.core.methods.windowed import Reference
from flawsmith.core.pipeline.pipeline import requests_for
from flawsmith.nodes import FocusOnDefect, SamplePhotos, SandboxLoader
from flawsmith.tools.benchmarks import ablation, cases
from flawsmith.tools.benchmarks.transfer import measure


def test_its_shape_and_size(sandbox):
    assert (len(attention_layers(sandbox.model)), window_side(sandbox.model, sandbox.vae)) == (16, 128)
    assert sandbox.vae.encode(torch.zeros(1, 128, 128, 3)).shape == (1, 4, 32, 32)
    files = list(WEIGHTS.iterdir())
    assert {file.suffix for file in files} == {".safetensors"}
    assert sum(file.stat().st_size for file in files) <= 50_000_000


@pytest.mark.slow
def test_the_graft_carries_a_defects_colour_and_the_control_does_not(sandbox):
    scores = measure(sandbox, cases.drawn()[0], 2, O2MAGConfig(ago_steps=0))
    assert scores["transfer"] >= 0.6
    assert scores["control"] < 0.1


@pytest.mark.parametrize("word", ["rust", "oxidation"], ids=["known word", "unknown word"])
def test_the_defect_words_attention_lands_on_the_defect(sandbox, word):
    photo, mask, _ = execute(SamplePhotos)
    image, mask, _ = execute_once(FocusOnDefect, model=sandbox.model, vae=sandbox.vae, photo=photo, mask=mask)
    text, sigma, maps = f"a photo of a washer with a {word}", training_sigmas(sandbox.model)[200], []

    def capture(q, k, v, options):
        heads = options["n_heads"]
        if q.shape[1] == 16 * 16:
            shares = (split_heads(q, heads) @ split_heads(k, heads).mT / options["dim_head"] ** 0.5).softmax(-1)
            maps.append(shares[0][..., prompt.word_positions(sandbox.clip, text, word)].sum(-1).mean(0).view(16, 16))
        return attend(q, k, v, heads)

    x = sandbox.vae.encode(image) + sigma * random(0, 1, 4, 32, 32)
    patches = {"patches_replace": {"attn2": dict.fromkeys(attention_layers(sandbox.model), capture)}}
    passes.denoise(sandbox.model.model, x, sigma, prompt.Encoded.of(prompt.encode(sandbox.clip, text)), patches)
    heat, defect = torch.stack(maps).mean(0), touched(mask[0] > 0, (16, 16))
    assert heat[defect].mean() > 3 * heat[~defect].mean()


@pytest.mark.slow
def test_the_inpainting_form_draws_what_the_word_says_under_stock_nodes():
    model, clip, vae = execute(SandboxLoader, inpainting=True)
    photo = read_photo(samples.GOOD / "flawsmith_good_1.png").pixels()[None, 200:328, 60:188]
    hole = box((128, 128), 40, 40, 48, 48)

    def colour(word):
        prompts = prompt.encode(clip, f"a photo of a metal with a {word}"), prompt.encode(clip, "")
        wired = host_nodes.InpaintModelConditioning().encode(*prompts, photo, vae, hole[None].float(), True)
        runs = [host_nodes.KSampler().sample(model, seed, 20, 3.5, "euler", "normal", *wired)[0] for seed in range(3)]
        return vae.decode(torch.cat([run["samples"] for run in runs]))[:, hole].mean((0, 1))

    rust, pit = colour("rust"), colour("hole")
    assert rust[0] - rust[2] > pit[0] - pit[2] + 0.1
    assert pit.mean() < photo[0, hole].mean() - 0.1


@pytest.mark.slow
def test_driftremovers_token_labels_and_apo_do_their_work(inpainting):
    """The ablation benchmark's measures, on a blue stain: the word alone does not say blue."""
    case, config = cases.drawn()[1], DriftRemoverConfig().changed(token_steps=100, token_rate=2e-4)
    (model, clip, vae), job = inpainting, case.job(DriftRemover(config))
    reference, *others = (Reference(model, vae, *flawed.read(), focus=True) for flawed in case.flawed)
    generator = DriftRemoverGenerator(config, job.setup(inpainting))
    aar, apo = generator.guides("stain")
    held_out = Views.of_defects(vae, others, 16, seed=0).encoded
    before, after = ablation.held_out_losses(
        inpainting, held_out, [prompt.word_vectors(clip, "stain"), generator.tokens["stain"].defect.vectors]
    )
    assert after < 0.8 * before

    def scores(phrase, guides):
        """Means of the patch distance, the label's IoU, and the colour's distance from the real defect's."""
        found = []
        for plan in case.plans(job, 2):
            (request,) = requests_for(plan)
            window = generator.cutout(request).model_input(request.seed)
            generated, _, label = output = generator.fill([window], phrase, guides)[0]
            distance = ablation.pattern_distance(
                held_out, MaskedLatents.encode(vae, generated[None], window.mask[None])
            )
            colour = float(torch.dist(generated[label].mean(0), reference.pixels[reference.mask].mean(0)))
            found.append((distance, ablation.iou(label, ablation.changed_region(output)), colour))
        return np.mean(found, 0)

    word = scores(prompt.Phrase.of(clip, "stain", "stain"), [])
    token, guided = scores(aar.defect, []), scores(aar.defect, [apo])
    assert guided[0] < token[0]
    assert guided[1] >= 0.7
    assert token[2] < word[2]
