"""The Settings nodes, the nodes that need no model, and the stage nodes against the one-step ones."""

import pytest
import torch
from comfy_extras.nodes_custom_sampler import CFGGuider, DisableNoise, SamplerCustomAdvanced
from graph import execute, execute_once

from flawsmith import nodes
from flawsmith.core.comfy import prompt
from flawsmith.core.data import manifest, samples
from flawsmith.core.data.masks import read_mask
from flawsmith.core.data.photos import read_photo
from flawsmith.core.errors import InputError
from flawsmith.core.methods.o2mag import O2MAG
from flawsmith.nodes.method_choice import SETTINGS_NODES, chosen_method, described


def settings(method, **values):
    return execute(SETTINGS_NODES[method], **values)[0]


@pytest.fixture
def photos():
    photo, mask, good = execute(nodes.SamplePhotos)
    return {"defect_photo": photo, "defect_mask": mask, "good_photos": good[:1]}


@pytest.mark.parametrize(
    ("method", "values"),
    [
        ("o2mag", {"steps": 4, "ago_steps": 0, "boost": 20.0, "negative": "clean"}),
        ("driftremover", {"steps": 3, "token_steps": 0, "aar_repeats": 1, "guidance": 2.0}),
        ("paste", {"variety_strength": 2.0}),
    ],
)
def test_a_settings_node_reaches_a_dataset(sandbox, host_folders, method, values):
    chosen, (defect_set, *_) = settings(method, **values), execute(nodes.LoadDefectSet)
    execute(nodes.GenerateDataset, **sandbox._asdict(), defect_set=defect_set, settings=chosen, count=1, folder="made")
    (line,) = manifest.lines(host_folders[1] / "made")
    assert line["method"] == method
    assert chosen.from_record(line) == chosen == chosen.preset("paper").changed(**values)


def test_a_step_count_widget_changes_only_its_count(sandbox):
    widgets = {"steps": 0, "ago_steps": 500, "token_steps": 2000}
    assert chosen_method(sandbox, **widgets | {"steps": 9}) == O2MAG.preset("blended").changed(steps=9)
    assert chosen_method(sandbox, **widgets | {"ago_steps": 100}) == O2MAG.preset("blended").changed(ago_steps=100)
    assert chosen_method(sandbox, **widgets) == O2MAG.preset("blended")
    own = settings("o2mag", ago_steps=7)
    assert chosen_method(sandbox, settings=own, **widgets) == own
    assert chosen_method(sandbox, settings=own, **widgets | {"ago_steps": 3}) == own.changed(ago_steps=3)


def test_driftremover_keeps_the_papers_settings_unless_the_loader_asks_for_a_preset(inpainting, narrow):
    choice = {"method": "driftremover", "steps": 0, "token_steps": 2000}
    assert chosen_method(inpainting, **choice).config.tokens.steps == 100
    assert chosen_method(inpainting._replace(model=narrow), **choice).config.tokens.steps == 2000


def test_the_report_gives_the_step_counts_that_ran_and_any_that_were_idle():
    choice = {"preset": "fast", "steps": 0, "ago_steps": 500, "token_steps": 9}
    assert described(chosen_method(None, **choice), None, **choice) == (
        "Drawn by O2MAG, with steps 20, ago_steps 0. It has no use for token_steps."
    )


def test_the_report_says_if_driftremover_was_given_a_text_to_image_model(sandbox, inpainting):
    def cautions(method, checkpoint):
        return "turn inpainting on" in described(chosen_method(checkpoint, method=method), checkpoint)

    assert cautions("driftremover", sandbox)
    assert not cautions("driftremover", inpainting)
    assert not cautions("o2mag", sandbox)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"preset": "fast"}, "give that node these values: steps 20, guidance 1,"), ({"method": "paste"}, "Choose o2mag")],
)
def test_a_choice_that_a_settings_node_would_override_is_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        chosen_method(None, settings=settings("o2mag"), **inputs)


def test_a_linked_value_is_held_to_its_range():
    with pytest.raises(InputError, match="boost must be a number from 1 to 10000"):
        settings("o2mag", boost=0.0)


def test_pastes_nodes_need_no_model_and_the_other_methods_say_that_they_do(photos, host_folders):
    _, labels, _ = execute(nodes.SynthesizeDefects, **photos, method="paste", count=2)
    assert labels.flatten(1).any(1).all()
    execute(nodes.GenerateDataset, defect_set=execute(nodes.LoadDefectSet)[0], method="paste", count=1, folder="made")
    (image,), _ = execute(nodes.RemakeSample, folder="made")
    assert torch.equal(image, read_photo(host_folders[1] / "made" / "images" / "00000.png").pixels())
    with pytest.raises(InputError, match=r"o2mag needs a model\. Connect model, clip and vae"):
        execute(nodes.SynthesizeDefects, **photos)


@pytest.mark.parametrize("start", [0.0, 0.6], ids=["paper", "seeded"])
def test_the_stage_nodes_make_what_the_one_step_node_makes(sandbox, photos, start):
    (model, clip, vae), steps = sandbox, 5
    good, target = photos["good_photos"], read_mask(samples.TARGET_MASK)[None].float()
    chosen = settings("o2mag", steps=steps, ago_steps=0, seeded_start=start)
    words = {"defect": "rust", "object": "washer"}
    expected, expected_label, _ = execute(
        nodes.SynthesizeDefects, **sandbox._asdict(), **photos, **words, target_masks=target, settings=chosen, count=1
    )

    def focus(photo, mask, **more):
        image, mask, window = execute_once(nodes.FocusOnDefect, model=model, vae=vae, photo=photo, mask=mask, **more)
        return {"samples": vae.encode(image)}, mask, window

    def invert(latent):
        return execute(nodes.DDIMInvert, model=model, clip=clip, latent=latent, steps=steps)

    text = "a photo of a washer with a rust"
    positive, plain, negative = (
        prompt.encode(clip, one) for one in (text, "a photo of a washer", chosen.config.negative)
    )
    real_latent, real_mask, match = focus(photos["defect_photo"], photos["defect_mask"])
    latent, mask, window = focus(good, target, match=match)
    normal, start_latent, sigmas = invert(latent)
    background, pasted = normal, None
    if start:
        real = {key: photos[key] for key in ("defect_photo", "defect_mask")}
        (pasted,) = execute(nodes.CutAndPaste, **real, photo=good, target_mask=target, strength=1.0, tint=0.0)
        pasted_latent = focus(pasted, target, match=match)[0]
        background, start_latent, sigmas = execute(nodes.SeededStart, model=model, normal=normal, pasted=pasted_latent)
    reference = {"reference": invert(real_latent)[0], "reference_mask": real_mask, "reference_prompt": plain}
    (patched,) = execute(
        nodes.TriBranchAttention, model=model, **reference, normal=normal, target_mask=mask, normal_prompt=positive
    )
    (patched,) = execute(
        nodes.DualAttentionEnhancement, model=patched, clip=clip, target_mask=mask, prompt=text, defect="rust"
    )
    result = SamplerCustomAdvanced.execute(
        noise=DisableNoise.execute().args[0],
        guider=CFGGuider.execute(patched, positive, negative, 7.5).args[0],
        sampler=execute(nodes.BackgroundSampler, normal=background, target_mask=mask)[0],
        sigmas=sigmas,
        latent_image=start_latent,
    ).args[0]
    generated = vae.decode(result["samples"])
    image, label = execute_once(
        nodes.PasteBack, photo=good, mask=target, window=window, generated=generated, vae=vae, pasted=pasted
    )
    assert torch.equal(label, expected_label)
    assert (image - expected).abs().max() < 1e-3
