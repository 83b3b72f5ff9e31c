"""AGO's gradient against plain autograd on an ordinary copy of the UNet."""

import shutil
from contextlib import contextmanager, nullcontext
from functools import lru_cache

import comfy.lora
import comfy.model_management
import comfy.ops
import comfy.sd
import pytest
import torch
from graph import execute
from models import (
    LORA_LAYERS,
    bare_unet,
    conditioning,
    encoded,
    narrow_model,
    random,
    relative_error,
    watching,
    with_lora,
)

from flawsmith.core.comfy import passes, prompt
from flawsmith.core.comfy.gradient import value_and_gradient
from flawsmith.core.comfy.model import training_sigmas
from flawsmith.core.comfy.recomputing import recomputing
from flawsmith.core.compositing.focus import resize
from flawsmith.core.data import samples
from flawsmith.core.data.photos import read_photo
from flawsmith.core.errors import InputError
from flawsmith.core.methods.o2mag import ago
from flawsmith.nodes import OptimizePrompt
from flawsmith.tools.benchmarks import literal

TIMESTEP = 400
LATENT, NOISE = random(1, 2, 1, 4, 16, 16)
POSITIVE, NEGATIVE = random(2, 2, 1, 77, 64)
PROMPTS = encoded(POSITIVE), encoded(NEGATIVE)


@lru_cache
def true_gradient(*, lora=False):
    with torch.inference_mode(False), torch.enable_grad():
        unet = bare_unet(lora=lora)
        context, alpha = POSITIVE.clone().requires_grad_(), literal.ALPHAS[TIMESTEP]
        z = alpha.sqrt() * LATENT + (1 - alpha).sqrt() * NOISE
        negative, positive = (literal.predict(unet, z, TIMESTEP, row) for row in (NEGATIVE, context))
        return torch.autograd.grad((negative + 7.5 * (positive - negative) - NOISE).square().mean(), context)[0]


@pytest.fixture(params=["kept", "recomputed"])
def product_gradient(request):
    """AGO's gradient on a model that is already loaded, or else that this loads."""

    def of(model, *, load=True):
        with (
            passes.loaded(model, LATENT.shape) if load else nullcontext(),
            recomputing(model.model) if request.param == "recomputed" else nullcontext(),
        ):
            objective = ago.Objective(model.model, LATENT, *PROMPTS, 7.5)
            return objective(POSITIVE, training_sigmas(model)[TIMESTEP], NOISE)[1]

    return of


@contextmanager
def one_weight_buffer(model, *, inference):
    """As under dynamic VRAM: every layer's weight arrives in the same memory, unknown to autograd."""
    with torch.inference_mode(inference):
        buffer = torch.zeros(max(weight.numel() for weight in model.model.parameters()))

    def through_buffer(weight):
        view = buffer[: weight.numel()].view(weight.shape)
        if inference:
            return view.copy_(weight)  # raises outside inference mode
        view.numpy()[...] = weight.detach().numpy()
        return view

    clone = model.clone()
    for name, _ in clone.model.named_parameters():
        if name.endswith(".weight"):
            clone.add_weight_wrapper(name, through_buffer)
    yield clone
    assert buffer.any()


def test_in_inference_mode(product_gradient):
    assert relative_error(product_gradient(narrow_model()), true_gradient()) < 1e-4


def test_with_a_lora(product_gradient):
    expected = true_gradient(lora=True)
    assert relative_error(true_gradient(), expected) > 0.1
    assert relative_error(product_gradient(with_lora(narrow_model())), expected) < 1e-4


@pytest.mark.parametrize("compute", [None, torch.float32], ids=["fp16", "fp16 weights cast to fp32"])
def test_in_fp16(product_gradient, compute):
    model = with_lora(narrow_model(dtype=torch.float16, compute=compute))
    assert relative_error(product_gradient(model), true_gradient(lora=True)) < 0.03


def test_in_bf16(product_gradient):
    model = with_lora(narrow_model(dtype=torch.bfloat16))
    assert relative_error(product_gradient(model), true_gradient(lora=True)) < 0.2


def test_with_offloaded_weights_and_a_lora(product_gradient):
    model = with_lora(narrow_model())
    model.patch_model(torch.device("cpu"), lowvram_model_memory=1)
    assert model.model.model_lowvram
    assert model.model.diffusion_model.get_submodule(LORA_LAYERS[0]).weight_function  # patched at each use
    gradient = product_gradient(model, load=False)
    assert relative_error(gradient, true_gradient(lora=True)) < 1e-4


@pytest.mark.parametrize("inference", [False, True], ids=["plain buffer", "buffer made in inference mode"])
def test_with_a_reused_weight_buffer(product_gradient, inference):
    with one_weight_buffer(with_lora(narrow_model()), inference=inference) as model:
        gradient = product_gradient(model)
    assert relative_error(gradient, true_gradient(lora=True)) < 1e-4


def test_the_reused_buffer_does_fool_plain_autograd():
    """Otherwise the test above would prove nothing."""
    with torch.inference_mode(False), torch.enable_grad(), one_weight_buffer(narrow_model(), inference=False) as model:
        model.model.requires_grad_(False)
        model.patch_model(torch.device("cpu"))
        context, z = POSITIVE.clone().requires_grad_(), LATENT.clone()
        outputs = [literal.predict(m.model.diffusion_model, z, TIMESTEP, context) for m in (narrow_model(), model)]
        right, wrong = (torch.autograd.grad(output.square().mean(), context)[0] for output in outputs)
    assert relative_error(outputs[1], outputs[0]) < 1e-4
    assert not relative_error(wrong, right) < 0.5


@pytest.mark.parametrize("size", [1e-4, 200.0], ids=["would underflow", "would overflow"])
def test_fp16_gradients_of_any_size_survive(size):
    _, gradient = value_and_gradient(lambda x: (x.half() * size).float().sum() * size**0.5, torch.ones(3))
    assert gradient.tolist() == pytest.approx([size**1.5] * 3, rel=2e-3)


def test_a_gradient_that_is_not_finite_is_an_error():
    with pytest.raises(InputError, match="NaN"):
        value_and_gradient(lambda x: x.sqrt().sum(), -torch.ones(3))


@pytest.fixture
def inputs(sandbox):
    return {
        "model": sandbox.model,
        "latent": {
            "samples": sandbox.vae.encode(resize(read_photo(samples.DEFECT).pixels()[90:160, 230:300], (64, 64))[None])
        },
        "positive": prompt.encode(sandbox.clip, "a photo of a metal with a rust"),
        "negative": prompt.encode(sandbox.clip, "smooth surface"),
    }


@pytest.mark.slow
def test_the_node_lowers_the_loss_and_changes_nothing_else(sandbox, inputs):
    weights = {name: weight.clone() for name, weight in sandbox.model.model.state_dict().items()}
    start = inputs["positive"][0][0].clone()
    optimised = execute(OptimizePrompt, steps=60, learning_rate=0.02, **inputs)[0]

    def held_out_loss(context):
        objective = ago.Objective(
            sandbox.model.model,
            inputs["latent"]["samples"],
            *(encoded(inputs[side][0][0]) for side in ("positive", "negative")),
            7.5,
        )
        levels = training_sigmas(sandbox.model)
        return sum(objective(context, levels[t], random(t, 1, 4, 16, 16))[0] for t in range(50, 1000, 75))

    assert held_out_loss(optimised[0][0]) < held_out_loss(start)
    assert torch.equal(inputs["positive"][0][0], start)
    assert all(torch.equal(weight, weights[name]) for name, weight in sandbox.model.model.state_dict().items())
    assert all(weight.grad is None for weight in sandbox.model.model.parameters())


def test_the_seed_repeats_a_run_even_after_a_cancel(sandbox, inputs, cache):
    first = execute(OptimizePrompt, steps=2, **inputs)[0][0][0]
    shutil.rmtree(cache)

    def cancel_in_the_gradient_pass(hidden):
        comfy.model_management.interrupt_current_processing(hidden.requires_grad)

    with (
        watching(sandbox.model.model.diffusion_model.middle_block[1], cancel_in_the_gradient_pass),
        pytest.raises(comfy.model_management.InterruptProcessingException),
    ):
        execute(OptimizePrompt, steps=2, **inputs)
    assert not getattr(comfy.model_management, "in_training", False)
    assert torch.equal(execute(OptimizePrompt, steps=2, **inputs)[0][0][0], first)
    assert not torch.equal(execute(OptimizePrompt, steps=2, seed=1, **inputs)[0][0][0], first)


def test_a_long_prompt_is_optimised_whole(inputs):
    context = random(5, 1, 154, 64)
    optimised = execute(OptimizePrompt, steps=1, **inputs | {"positive": conditioning(context)})[0][0][0]
    assert (optimised != context).any(dim=2).all()
