"""Capture Attention, Attention to Mask and View Attention."""

import comfy.samplers
import pytest
import torch
from graph import PROMPT, Case, Fill, execute, execute_once
from hypothesis import given
from hypothesis import strategies as st
from models import conditioning, random, relative_error, watching
from scipy import ndimage
from shapes import box, masks, seeds, speckle

import nodes as host_nodes
from flawsmith.core.comfy import capture, prompt
from flawsmith.core.comfy.capture import Capture
from flawsmith.core.diffusion import maps
from flawsmith.core.errors import InputError
from flawsmith.core.methods.driftremover.label import attention_labels
from flawsmith.nodes import AttentionToMask, CaptureAttention, FocusOnDefect, PasteBack, SamplePhotos, ViewAttention

TEXT = "a photo of a metal with a hole"


@pytest.fixture
def run(narrow, sandbox):
    """A stock KSampler on a latent that is neither square nor a multiple of 8."""

    def sample(text=TEXT, words=("hole",), *, negative="", sampler="euler", cfg=3.0, seed=0, batch=1, **inputs):
        model, positive = narrow, prompt.encode(sandbox.clip, text)
        for word in words:
            model, _ = execute(
                CaptureAttention, **{"model": model, "clip": sandbox.clip, "prompt": text} | inputs, word=word
            )
        prompts, start = (positive, prompt.encode(sandbox.clip, negative)), {"samples": torch.zeros(batch, 4, 13, 18)}
        return host_nodes.KSampler().sample(model, seed, 3, cfg, sampler, "normal", *prompts, start)[0]

    return sample


def soft(latent, **inputs):
    return execute(AttentionToMask, latent=latent, **inputs)[1]


@pytest.mark.parametrize(
    ("text", "word", "positions", "negative"),
    [
        (TEXT, "hole", [8], ""),
        ("a hole by a hole", "hole", [2, 5], ""),
        (PROMPT, "broken_large", [8, 9, 10], ""),
        ("metal " * 80 + "hole", "hole", [83], ""),
        (TEXT, "hole", [8, 85], "flat " * 80),
    ],
    ids=["one token", "repeated", "split", "long prompt", "long negative"],
)
def test_the_maps_are_the_words_probabilities_at_the_last_step(narrow, run, text, word, positions, negative):
    attention, seen = narrow.model.diffusion_model.output_blocks[6][1].transformer_blocks[0].attn2, []
    with watching(attention.to_q, seen.append), watching(attention.to_k, seen.append):
        latent = run(text, [word], negative=negative)
    q, k = (
        layer(x[-1]).unflatten(1, (8, -1)) for layer, x in zip((attention.to_q, attention.to_k), seen[-2:], strict=True)
    )
    expected = (torch.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5).softmax(-1).mean(0)[:, positions].sum(1)
    layers = capture.captured(latent["samples"]).layers
    assert [layer.factor for layer in layers] == [1, 1, 2, 2, 4, 4, 8, 4, 4, 4, 2, 2, 2, 1, 1, 1]
    assert relative_error(layers[10].shares, expected.view(1, 7, 9)) < 1e-4


@pytest.mark.parametrize("sampler", ["euler", "heun", "dpmpp_2m", "dpm_2_ancestral", "uni_pc", "dpm_fast"])
def test_any_sampler_makes_the_same_image_and_a_label_for_each_latent(run, sampler):
    latent = run(sampler=sampler, batch=2)
    assert relative_error(latent["samples"], run(words=(), sampler=sampler, batch=2)["samples"]) < 1e-4
    label, heat = execute(AttentionToMask, latent=latent)
    assert label.shape == heat.shape == (2, 104, 144)
    assert label.unique().tolist() == [0, 1]
    assert not torch.equal(heat[0], heat[1])


@pytest.mark.parametrize("at", [0, 0.6, 1])
def test_maps_are_made_at_one_step_only(run, monkeypatch, at):
    made, whole = [], maps.word_shares
    monkeypatch.setattr(maps, "word_shares", lambda *inputs: made.append(1) or whole(*inputs))
    assert len(capture.captured(run(at=at)["samples"]).layers) == len(made) == 16


def test_split_batches_give_the_same_map(run, monkeypatch):
    together = soft(run())
    monkeypatch.setattr(comfy.samplers, "can_concat_cond", lambda first, second: first is second)
    assert relative_error(soft(run()), together) < 1e-3


def test_each_result_keeps_its_own_maps_when_the_patched_model_is_reused(narrow, sandbox):
    model, positive = execute(CaptureAttention, model=narrow, clip=sandbox.clip, prompt="hole", word="hole")
    fill = Fill(model, sandbox.clip, sandbox.vae)
    first = fill.sample(seed=1, positive=positive)
    before = soft(first)
    assert not torch.equal(soft(fill.sample(seed=2)), before)
    assert torch.equal(soft(first), before)
    assert torch.equal(soft(fill.sample(seed=1)), before)


def test_captures_stack_and_choose_their_step(run):
    both = run(words=("hole", "metal"))
    for word in ("hole", "metal"):
        assert relative_error(soft(both, word=word), soft(run(words=[word]))) < 1e-3
    with pytest.raises(InputError, match="one of those captured: 'metal', 'hole'"):
        soft(both)
    first, middle, last = (capture.captured(run(at=at)["samples"]).sigma for at in (0, 0.6, 1))
    assert first > middle > last


@pytest.mark.parametrize("first", [True, False], ids=["before the patches", "after them"])
def test_it_reads_o2mags_graph_without_changing_it(narrow, sandbox, first):
    case = Case(narrow, sandbox.clip, steps=4)

    def captured(model):
        return execute(CaptureAttention, model=model, clip=sandbox.clip, prompt=PROMPT, word="broken_large", at=0.6)[0]

    model = case.dae(case.triag(captured(narrow))) if first else captured(case.dae(case.triag(narrow)))
    samples = case.sample_latent(model)["samples"]
    assert relative_error(samples, case.sample_latent(case.dae(case.triag(narrow)))["samples"]) < 1e-4
    assert len(capture.captured(samples).layers) == 16


def test_wrong_wiring_says_what_to_change(narrow, sandbox, run):
    with pytest.raises(InputError, match="no captured attention"):
        soft(run(words=()))
    with pytest.raises(InputError, match="not in the prompt"):
        run(words=["crack"])
    with pytest.raises(InputError, match="not the text that Capture Attention was given"):
        run(prompt="a hole")
    with pytest.raises(InputError, match="another shape"):
        soft(run(), coarse_mask=torch.ones(1, 144, 104))
    model, _ = execute(CaptureAttention, model=narrow, clip=sandbox.clip)
    with pytest.raises(InputError, match="one positive prompt"):
        Fill(model, sandbox.clip, sandbox.vae).sample(positive=conditioning(random(0, 1, 77, 64)) * 2)


def label_of(shares, coarse=None, **options):
    """For a map at half the latent's side, with 16 pixels to each of its cells."""
    grid = [2 * side for side in shares.shape]
    return attention_labels(Capture(8, layers=[maps.LayerMap(2, shares[None].float())]), grid, coarse, **options)[0][0]


def pieces(mask):
    return ndimage.label(mask.numpy())[1]


@given(st.integers(3, 6), st.integers(2, 4), seeds)
def test_pinholes_and_specks_go_and_a_rings_hole_stays(width, hole, seed):
    side = 2 * width + hole
    ring = box((24, 24), 2, 2, side, side) & ~box((24, 24), 2 + width, 2 + width, hole, hole)
    speckled = ring ^ box((24, 24), 3, 3 + seed % (side - 2), 1, 1) ^ box((24, 24), 21, seed % 24, 1, 1)
    label = label_of(speckled + 0.1 * speckle((24, 24), seed)[..., 0])
    assert (pieces(label), pieces(~label)) == (1, 2)
    assert torch.equal(label[8::16, 8::16], ring)


@given(st.floats(0, 1), seeds, st.sampled_from([0, 0.01, 0.5]))
def test_a_flat_map_gives_no_label(share, seed, threshold):
    assert not label_of(share * (1 + 0.05 * speckle((8, 6), seed)[..., 0]), threshold=threshold).any()


@given(masks(sides=(128, 128)))
def test_a_label_stays_in_its_coarse_mask_and_a_thin_one_survives(coarse):
    shares = torch.nn.functional.max_pool2d(coarse[None].float(), 16)[0]
    label = label_of(torch.nn.functional.pad(shares, (0, 1, 0, 1)), torch.nn.functional.pad(coarse, (0, 16, 0, 16)))
    assert not label[:128, :128][~coarse].any()
    assert label.sum() >= 0.5 * coarse.sum() or coarse.sum() < 16


def test_a_set_threshold_and_the_resolutions_change_the_label(run):
    latent = run()
    loose, tight = (execute(AttentionToMask, latent=latent, threshold=level)[0] for level in (0.3, 0.7))
    assert loose.sum() > tight.sum() > 0
    assert not torch.equal(soft(latent, resolutions="1"), soft(latent, resolutions="1/4"))


def test_paste_back_pastes_only_the_label(sandbox):
    photo, mask = speckle((200, 300))[None], box((200, 300), 60, 90, 50, 70)[None].float()
    image, cells, window = execute_once(FocusOnDefect, model=sandbox.model, vae=sandbox.vae, photo=photo, mask=mask)
    inputs = {"photo": photo, "mask": mask, "window": window, "generated": image * (1 - cells[..., None])}
    half = window.window.crop_mask(box((200, 300), 0, 0, 200, 125))[None].float()
    pasted, label = execute_once(PasteBack, label=half, **inputs)
    assert label[0, 62:108, 92:123].all()
    assert torch.equal(pasted[:, :, 128:], photo[:, :, 128:])
    pasted, label = execute_once(PasteBack, label=0 * half, **inputs)
    assert torch.equal(pasted, photo)
    assert not label.any()


@pytest.mark.parametrize("queries", [400, 2500], ids=["exact", "fitted to a sample"])
def test_the_components_are_those_of_the_whole_matrix(queries, monkeypatch):
    groups = torch.multinomial(torch.tensor([8.0, 4, 2, 1]), queries, True, generator=torch.Generator().manual_seed(0))
    q = k = (2 * random(1, 4, 16)[groups] + 0.1 * random(2, queries, 16))[None]
    matrix = maps.probabilities(q, k, 2)[0]
    exact = torch.svd_lowrank(matrix - matrix.mean(0), q=12)[0][:, :3]
    sizes, whole = [], maps.probabilities
    monkeypatch.setattr(
        maps, "probabilities", lambda q, k, heads: sizes.append(q.shape[1] * heads) or whole(q, k, heads)
    )
    found = maps.principal_components(q, k, 2)
    span = torch.linalg.qr(found - found.mean(0)).Q  # four groups give three axes of equal weight, in any rotation
    assert (span.T @ exact).norm(dim=0).min() > 0.99
    assert max(sizes) <= 1024


@pytest.mark.parametrize("form", ["sandbox", "inpainting"])
def test_view_attention_lights_up_a_real_defect(request, form):
    checkpoint = request.getfixturevalue(form)
    photo, mask, _ = execute(SamplePhotos)
    images, defect = photo[:, 50:200, 180:370], mask[0, 50:200, 180:370] > 0
    heat, components = execute(ViewAttention, **checkpoint._asdict(), images=images, prompt="rust", word="rust")
    assert heat.shape == components.shape == images.shape
    assert heat[0, defect, 0].mean() > heat[0, ~defect, 0].mean() + 0.2
    assert (components[0, defect].mean(0) - components[0, ~defect].mean(0)).norm() > 0.2


def test_a_coarse_mask_that_is_larger_than_the_sampled_window_is_refused(sandbox):
    model, positive = execute(CaptureAttention, model=sandbox.model, clip=sandbox.clip, prompt="hole", word="hole")
    latent = Fill(*sandbox).sample(model=model, positive=positive, steps=1)
    with pytest.raises(InputError, match="whole photo's mask"):
        execute(AttentionToMask, latent=latent, coarse_mask=torch.ones(1, 144, 192))
