"""Both methods with the rest of ComfyUI: LoRA, ControlNet, back ends, offloading, v-prediction, and wrong models."""

import comfy.model_management
import pytest
import torch
from comfy.ldm.modules import attention
from comfy_extras.nodes_model_advanced import ModelSamplingDiscrete
from graph import Case, Fill, execute
from models import (
    bare_unet,
    batch_sizes,
    conditioning,
    narrow_controlnet,
    narrow_model,
    narrow_sdxl,
    random,
    relative_error,
    tiny_flux,
    with_lora,
)

import nodes as host_nodes
from flawsmith import nodes
from flawsmith.core.comfy import prompt
from flawsmith.core.errors import InputError
from flawsmith.tools.benchmarks import literal

STEPS, CLOSE = 10, 1e-3
BACK_ENDS = ["basic", "split", "sub_quad", "pytorch"]


def o2mag(model, clip, **options):
    case = Case(model, clip, steps=STEPS)
    return case.sample(case.dae(case.triag(model)), **options)


def driftremover(model, sandbox, **options):
    fill = Fill(model, sandbox.clip, sandbox.vae)
    return fill.sample(fill.apo(guidance=fill.aar(repeats=1, strength=30)), steps=4, **options)["samples"]


@pytest.fixture(scope="module")
def expected(narrow, sandbox):
    with torch.inference_mode():
        return literal.run(bare_unet(), Case(narrow, sandbox.clip), STEPS), driftremover(narrow, sandbox)


def assert_same(model, sandbox, expected):
    assert relative_error(o2mag(model, sandbox.clip), expected[0]) < CLOSE
    assert relative_error(driftremover(model, sandbox), expected[1]) < CLOSE


@pytest.mark.parametrize("offloaded", [False, True], ids=["loaded", "offloaded"])
@pytest.mark.slow
def test_a_lora_reaches_every_branch(sandbox, expected, monkeypatch, offloaded):
    model = with_lora(narrow_model())
    if offloaded:  # as --lowvram leaves it on a GPU: each weight is fetched and patched at each use
        load = model.partially_load
        monkeypatch.setattr(
            type(model), "partially_load", lambda self, device, *_, **__: load.__func__(self, device, 1)
        )
    actual = o2mag(model, sandbox.clip)
    assert model.model.model_lowvram == offloaded
    assert relative_error(actual, literal.run(bare_unet(lora=True), Case(model, sandbox.clip), STEPS)) < CLOSE
    assert relative_error(actual, expected[0]) > 10 * CLOSE
    comfy.model_management.unload_all_models()


def test_a_controlnet_steers_the_sampled_image_alone(narrow, sandbox, expected):
    case, control, hint = Case(narrow, sandbox.clip), narrow_controlnet(), random(5, 1, 128, 128, 3).sigmoid()

    def controlled(*prompts, strength):
        return host_nodes.ControlNetApplyAdvanced().apply_controlnet(*prompts, control, hint, strength, 0.0, 1.0)

    positive, negative = controlled(conditioning(case.positive), conditioning(case.negative), strength=1.0)
    with batch_sizes(control.control_model.time_embed) as sizes:
        actual = o2mag(narrow, sandbox.clip, positive=positive, negative=negative)
    assert sizes == [2] * STEPS
    assert relative_error(actual, expected[0]) > 10 * CLOSE
    torch.testing.assert_close(actual[..., ~case.target_mask], case.normal_latent[..., ~case.target_mask])

    positive, negative = controlled(conditioning(case.positive), conditioning(case.negative), strength=1e-7)
    assert relative_error(o2mag(narrow, sandbox.clip, positive=positive, negative=negative), expected[0]) < CLOSE

    positive, _ = controlled(prompt.encode(sandbox.clip, "hole"), [], strength=1.0)
    assert 10 * CLOSE < relative_error(driftremover(narrow, sandbox, positive=positive), expected[1]) < 10


@pytest.mark.parametrize("name", BACK_ENDS)
@pytest.mark.slow
def test_each_attention_back_end_gives_the_same(narrow, sandbox, expected, name):
    model, calls = narrow.clone(), []

    def chosen(_default, *args, **kwargs):
        calls.append(name)
        return getattr(attention, f"attention_{name}")(*args, **kwargs)

    model.model_options["transformer_options"]["optimized_attention_override"] = chosen
    assert_same(model, sandbox, expected)
    assert calls


def test_a_model_that_predicts_v_gives_the_same(sandbox, expected):
    def as_v(_unet, arguments, noise):
        z, alpha = arguments[0], literal.ALPHAS[arguments[1].long()].view(-1, 1, 1, 1)
        return (noise - (1 - alpha).sqrt() * z) / alpha.sqrt()

    (model,) = ModelSamplingDiscrete().patch(narrow_model(), "v_prediction", False)
    model.model.diffusion_model.register_forward_hook(as_v)
    assert_same(model, sandbox, expected)


def takes_a_model(node):
    """Remake Sample first looks for its dataset."""
    return node is not nodes.RemakeSample and any(item.id == "model" for item in node.define_schema().inputs)


@pytest.fixture(scope="module")
def anything(sandbox):
    """A value for every socket of the nodes that take a model."""
    with torch.inference_mode():
        photo, mask, _ = execute(nodes.SamplePhotos)
        text, path = prompt.encode(sandbox.clip, "rust"), Case(narrow_model(), sandbox.clip, steps=2).normal[0]
        values = {"IMAGE": photo, "MASK": mask, "CONDITIONING": text, "LATENT": {"samples": random(0, 1, 4, 16, 16)}}
        values |= {"FLAWSMITH_TRAJECTORY": path, "FLAWSMITH_DEFECT_SET": execute(nodes.LoadDefectSet)[0]}
        return values | {"MODEL": sandbox.model, "CLIP": sandbox.clip, "VAE": sandbox.vae}


def wired(node, values):
    inputs = [item for item in node.define_schema().inputs if not item.optional or item.id in ("model", "clip", "vae")]
    return {item.id: values[item.get_io_type()] for item in inputs if item.get_io_type() in values}


@pytest.mark.parametrize("node", [node for node in nodes.NODES if takes_a_model(node)])
def test_flux_is_refused_by_name_and_nothing_is_written(node, anything, host_folders, embeddings):
    with pytest.raises(InputError, match=r"cannot patch a Flux model\. Load an SD 1\.5 or SDXL checkpoint"):
        execute(node, **wired(node, anything | {"MODEL": tiny_flux()}))
    assert not any(host_folders[1].iterdir())
    assert not embeddings.exists()


@pytest.fixture(scope="module")
def foreign_clip():
    with torch.inference_mode():
        return narrow_sdxl()[1]


@pytest.mark.parametrize(
    "node", [nodes.SynthesizeDefects, nodes.GenerateDataset, nodes.DDIMInvert, nodes.LearnDefectToken]
)
def test_another_models_text_encoder_is_refused(node, anything, foreign_clip, host_folders, embeddings):
    with (
        batch_sizes(anything["MODEL"].model.diffusion_model) as sizes,
        pytest.raises(InputError, match="own checkpoint"),
    ):
        execute(node, **wired(node, anything | {"CLIP": foreign_clip}))
    assert not sizes
    assert not any(host_folders[1].iterdir())
