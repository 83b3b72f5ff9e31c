"""TriAG, DAE and the background sampler among the host's own samplers and batching."""

import comfy.model_management
import comfy.samplers
import pytest
import torch
from comfy_extras.nodes_custom_sampler import DualCFGGuider, RandomNoise
from graph import PROMPT, SCALE, Case
from models import batch_sizes, conditioning, narrow_model, random, relative_error, watching

import nodes as host_nodes
from flawsmith.core.comfy import sandbox as sandbox_model
from flawsmith.core.comfy.prompt import word_positions
from flawsmith.core.diffusion.attention import attend
from flawsmith.core.diffusion.schedule import c_in
from flawsmith.core.errors import InputError
from flawsmith.core.methods.o2mag.equations.ddim import Trajectories
from flawsmith.tools.benchmarks import literal

CLOSE = 1e-3


@pytest.fixture(scope="module")
def case(narrow, sandbox):
    with torch.inference_mode():
        return Case(narrow, sandbox.clip)


@pytest.fixture(scope="module")
def patched(case):
    with torch.inference_mode():
        return case.dae(case.triag(case.model))


@pytest.fixture(scope="module")
def expected(case, patched):
    with torch.inference_mode():
        return case.sample(patched)


def unet(case):
    return case.model.model.diffusion_model


def test_the_patches_stack_in_either_order(case, expected):
    assert torch.equal(case.sample(case.triag(case.dae(case.model))), expected)


def test_a_second_node_of_a_kind_replaces_the_first(case, expected):
    assert torch.equal(case.sample(case.dae(case.triag(case.dae(case.model, boost=3, temperature=2)))), expected)


@pytest.mark.parametrize(("node", "switch"), [("triag", "dae"), ("dae", "triag")])
def test_each_patch_works_alone(case, expected, node, switch):
    actual = case.sample(getattr(case, node)(case.model))
    assert relative_error(actual, literal.run(unet(case), case, case.steps, **{switch: False})) < CLOSE
    assert relative_error(actual, expected) > 10 * CLOSE


def test_a_split_batch_gives_the_same(case, patched, expected, monkeypatch):
    monkeypatch.setattr(case.model.model, "memory_usage_factor", 1e9)
    with batch_sizes(unet(case)) as sizes:
        actual = case.sample(patched)
    assert sizes[:4] == [2, 2, 1, 1]
    assert relative_error(actual, expected) < CLOSE


def test_several_positive_entries_and_latents_give_the_same(case, patched, expected):
    start = {"samples": case.normal[1]["samples"].repeat(2, 1, 1, 1)}
    with batch_sizes(unet(case)) as sizes:
        actual = case.sample(patched, positive=conditioning(case.positive) * 2, start=start)
    assert sizes[:3] == [2, 2, 6]
    assert relative_error(actual, expected.repeat(2, 1, 1, 1)) < CLOSE


def test_a_guider_that_puts_the_positive_prompt_last_gives_the_same(case, patched, expected):
    positive, negative = conditioning(case.positive), conditioning(case.negative)
    guider = DualCFGGuider.execute(patched, positive, negative, negative, 7.5, 7.5, "regular").args[0]
    assert relative_error(case.sample(patched, guider=guider), expected) < CLOSE


def test_cfg_1_runs_no_negative_rows(case, patched):
    with batch_sizes(unet(case)) as sizes:
        actual = case.sample(patched, cfg=1)
    assert set(sizes) == {1}
    assert relative_error(actual, literal.run(unet(case), case, case.steps, guidance=1)) < CLOSE


@pytest.mark.parametrize("chunks", [2, 5], ids=["host repeats the positive", "host runs the positive first"])
def test_a_long_negative_prompt_gives_the_same(case, patched, expected, chunks):
    actual = case.sample(patched, negative=conditioning(case.negative.repeat(1, chunks, 1)))
    assert relative_error(actual, expected) < CLOSE


def test_the_defect_word_may_stand_in_a_later_chunk(narrow, sandbox):
    text = "a nut " * 45 + PROMPT
    case = Case(narrow, sandbox.clip)
    case.tokens = word_positions(sandbox.clip, text, "broken_large")
    assert min(case.tokens) > 77
    case.positive = random(4, 1, 154, 64)
    actual = case.sample(case.dae(case.triag(narrow), prompt=text))
    for name in ("negative", "reference_cond", "normal_cond"):
        setattr(case, name, getattr(case, name).repeat(1, 2, 1))
    assert relative_error(actual, literal.run(unet(case), case, case.steps)) < CLOSE


def test_stock_euler_is_ddim_without_the_blend(case, patched):
    actual = case.sample(patched, sampler=comfy.samplers.sampler_object("euler")) * c_in(case.normal[2][-1])
    assert relative_error(actual, literal.run(unet(case), case, case.steps, blend=False)) < CLOSE


@pytest.mark.parametrize("name", ["dpm_2", "uni_pc"])
@pytest.mark.slow
def test_injection_acts_under_samplers_that_look_between_levels(case, patched, name):
    injected, plain = (
        case.sample(model, sampler=comfy.samplers.sampler_object(name)) for model in (patched, case.model)
    )
    assert relative_error(injected, plain) > 10 * CLOSE


def test_a_trajectory_is_linear_between_its_levels(case):
    trajectory = case.normal[0]
    stored, between = (
        Trajectories([trajectory]).at(float(sigmas.mean()), torch.device("cpu"))[0]
        for sigmas in (trajectory.sigmas[3:4], trajectory.sigmas[3:5])
    )
    assert torch.equal(stored, trajectory.latents[3])
    torch.testing.assert_close(between, trajectory.latents[3:5].mean(0))


@pytest.mark.parametrize("name", ["ddim", "heun", "dpmpp_2m"])
@pytest.mark.slow
def test_injection_acts_under_the_stock_ksampler(case, patched, name):
    def sample(model):
        prompts = conditioning(case.positive), conditioning(case.negative)
        arguments = (model, "disable", 0, case.steps, 7.5, name, "ddim_uniform", *prompts, case.normal[1])
        return host_nodes.KSamplerAdvanced().sample(*arguments, 0, 10_000, "disable")[0]["samples"]

    injected = sample(patched)
    assert injected.isfinite().all()
    assert relative_error(injected, sample(case.model)) > 10 * CLOSE


def test_a_run_split_in_two_gives_the_same(case, patched, expected):
    sigmas = case.normal[2]
    halfway = {"samples": case.sample(patched, sigmas=sigmas[:6]) / SCALE}
    assert relative_error(case.sample(patched, sigmas=sigmas[5:], start=halfway), expected) < CLOSE


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_models_take_fp32_inputs(sandbox, dtype):
    def run(model):
        case = Case(model, sandbox.clip, steps=2)
        return case.sample(case.dae(case.triag(model, warm_start=0.5), start=0, end=1), cfg=2)

    assert relative_error(run(narrow_model(dtype=dtype)), run(narrow_model())) < 0.15


def test_another_packs_patch_on_the_same_layer_keeps_running(case, expected):
    calls = []

    def plain(q, k, v, options):
        calls.append(options["block"])
        return attend(q, k, v, options["n_heads"])

    model = case.model.clone()
    model.set_model_attn1_replace(plain, "output", 9)
    model.set_model_attn2_replace(plain, "middle", 0, 0)
    assert relative_error(case.sample(case.dae(case.triag(model))), expected) < CLOSE
    assert calls == [("middle", 0), ("output", 9)] * case.steps


def test_side_passes_stop_at_the_last_layers_keys(case, patched):
    with batch_sizes(unet(case)) as started, batch_sizes(unet(case).out) as finished:
        case.sample(patched)
    assert (sum(started), sum(finished)) == (6 * case.steps, 2 * case.steps)


def test_cancel_leaves_the_model_as_it_was(case, patched, expected):
    plain = case.sample(case.model)
    with (
        watching(unet(case).middle_block[1], lambda _: comfy.model_management.interrupt_current_processing()),
        pytest.raises(comfy.model_management.InterruptProcessingException),
    ):
        case.sample(patched)
    assert torch.equal(case.sample(case.model), plain)
    assert torch.equal(case.sample(patched), expected)
    assert case.model.model_options == {"transformer_options": {}}


@pytest.mark.parametrize("through", ["sampler", "triag"])
def test_a_sigma_that_the_trajectory_lacks_is_refused_at_once(case, patched, through):
    sigmas = comfy.samplers.calculate_sigmas(case.model.get_model_object("model_sampling"), "karras", 10)
    model, sampler = (case.model, None) if through == "sampler" else (patched, comfy.samplers.sampler_object("euler"))
    with batch_sizes(unet(case)) as sizes, pytest.raises(InputError, match=r"sigma 14\.6.*10-step trajectory lacks"):
        case.sample(model, sigmas=sigmas, sampler=sampler)
    assert not sizes


def test_wrong_wiring_says_what_to_change(case, patched):
    with pytest.raises(InputError, match="same steps"):
        case.triag(case.model, reference=case.invert(case.reference_latent, steps=4)[0])
    with pytest.raises(InputError, match=r"16 x 16 cells.*8 x 16"):
        case.triag(case.model, reference=case.invert(case.reference_latent[..., :8])[0])
    with pytest.raises(InputError, match="target_mask is empty"):
        case.triag(case.model, target_mask=torch.zeros(64, 64))
    with pytest.raises(InputError, match="another shape"):
        case.triag(case.model, target_mask=torch.ones(1, 128, 256))
    with pytest.raises(InputError, match="0 to 15"):
        case.triag(case.model, first_layer=16)
    with pytest.raises(InputError, match="text-to-image"):
        case.triag(sandbox_model.load(inpainting=True).model)
    with pytest.raises(InputError, match="one image's latent"):
        case.invert(case.normal_latent.repeat(2, 1, 1, 1))
    with pytest.raises(InputError, match="DisableNoise"):
        case.sample(patched, noise=RandomNoise.execute(0).args[0])
    with pytest.raises(InputError, match="same text"):
        case.sample(case.dae(case.model, prompt="a nut " * 45 + PROMPT))
    with pytest.raises(InputError, match="area"):
        case.sample(patched, positive=[[case.positive, {"area": (8, 8, 0, 0)}]])
    with pytest.raises(InputError, match="NaN"):
        case.invert(case.normal_latent * torch.nan)


@pytest.mark.parametrize(
    ("text", "word", "positions"),
    [
        ("a photo of a nut with a crack", "crack", (8,)),
        ("a photo of a nut with a Crack, close up", " crack ", (8,)),
        (PROMPT, "broken_large", (8, 9, 10)),
        ("a (deep cut:1.3) beside a deep cut", "deep cut", (2, 3, 6, 7)),
    ],
)
def test_a_words_tokens_are_found(sandbox, text, word, positions):
    assert word_positions(sandbox.clip, text, word) == positions


@pytest.mark.parametrize(
    ("word", "message"), [("dent", "'dent' is not in the prompt"), ("hole", "not in"), (" ", "empty")]
)
def test_a_missing_word_is_named(case, word, message):
    with pytest.raises(InputError, match=message):
        case.dae(case.model, prompt="a photo of a tile with a blowhole", defect=word)
