"""Half precision, offloading and batches on a real GPU: `python run.py test --gpu tests/test_gpu.py`."""

from contextlib import nullcontext
from itertools import product

import comfy.model_management
import comfy.sd
import pytest
import torch
from models import encoded, random, relative_error

import flawsmith
from flawsmith.core.comfy import passes, sandbox, stock
from flawsmith.core.comfy.backward import BackwardPasses
from flawsmith.core.comfy.model import training_sigmas
from flawsmith.core.comfy.recomputing import recomputing
from flawsmith.core.data import samples
from flawsmith.core.methods import METHODS
from flawsmith.core.methods.o2mag import O2MAG, ago, generator
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.pipeline.pipeline import Pipeline, sample_ids
from flawsmith.tools.benchmarks import literal
from flawsmith.tools.benchmarks.full_size import random_weights

LAYER = "output_blocks.5.1.transformer_blocks.0.attn2.to_v"
UP, DOWN = random(3, 1280, 4) / 4, random(4, 4, 768) / 8
LATENT, NOISE = random(1, 2, 1, 4, 64, 64)
POSITIVE, NEGATIVE = random(2, 2, 1, 77, 768)


def with_lora(model):
    name = f"lora_unet_{LAYER.replace('.', '_')}"
    lora = {f"{name}.lora_up.weight": UP, f"{name}.lora_down.weight": DOWN}
    return comfy.sd.load_lora_for_models(model, None, lora, 1.0, 0.0)[0]


@pytest.fixture(autouse=True, scope="module")
def gpu(request):
    if not request.config.getoption("--gpu"):
        pytest.skip("needs --gpu, and 24 GB on one")


@pytest.fixture(scope="module")
def weights():
    return random_weights()


@pytest.fixture(scope="module")
def true_gradient(weights):
    with torch.inference_mode(False), torch.enable_grad():
        unet = stock.bare_unet(weights)
        unet.get_submodule(LAYER).weight.data += (UP @ DOWN).cuda()
        context, alpha = POSITIVE.cuda().requires_grad_(), literal.ALPHAS[400]
        z = (alpha.sqrt() * LATENT + (1 - alpha).sqrt() * NOISE).cuda()
        negative, positive = (literal.predict(unet, z, 400, row) for row in (NEGATIVE.cuda(), context))
        return torch.autograd.grad((negative.lerp(positive, 7.5) - NOISE.cuda()).square().mean(), context)[0]


@pytest.fixture
def offload(monkeypatch):
    """From this call on, as under --novram: weights stay in main memory, and go to the GPU layer by layer."""

    def begin():
        stock.unload()
        monkeypatch.setattr(comfy.model_management, "vram_state", comfy.model_management.VRAMState.NO_VRAM)

    yield begin
    stock.unload()


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float16, 0.03), (torch.bfloat16, 0.2)], ids=["fp16", "bf16"])
def test_agos_gradient_with_a_lora_loaded_and_offloaded(weights, true_gradient, offload, dtype, limit):
    model = with_lora(stock.checkpoint_from(weights, dtype).model)
    for state, recomputes in product(("loaded", "offloaded"), (False, True)):
        if state == "offloaded":
            offload()
        with passes.loaded(model, LATENT.shape) as unet, recomputing(unet) if recomputes else nullcontext():
            objective = ago.Objective(unet, LATENT.cuda(), encoded(POSITIVE), encoded(NEGATIVE), 7.5)
            error = relative_error(objective(POSITIVE.cuda(), training_sigmas(model)[400], NOISE)[1], true_gradient)
        print(f"{state}, {model.loaded_size() / model.model_size():.0%} on the GPU: relative error {error:.1e}")
        assert error < limit


def test_ago_outlives_a_card_that_really_fills_up(weights, true_gradient):
    """The allocator's limit is one that ComfyUI cannot see, so the budget is wrong and only the retry can help."""
    model = with_lora(stock.checkpoint_from(weights, torch.float16).model)
    stock.unload()
    with passes.loaded(model, LATENT.shape) as unet:
        backward = BackwardPasses(model, LATENT.shape)
        objective = ago.Objective(unet, LATENT.cuda(), encoded(POSITIVE), encoded(NEGATIVE), 7.5)
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1e9) / torch.cuda.mem_get_info()[1])
        try:
            _, gradient = backward.run(lambda: objective(POSITIVE.cuda(), training_sigmas(model)[400], NOISE))
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert backward.recomputes
    assert relative_error(gradient, true_gradient) < 0.03


def test_the_doctor_passes_the_sandbox(tmp_path):
    diagnosis = flawsmith.doctor(checkpoint="sandbox", out=tmp_path, log=print)
    assert diagnosis.passed


def images(checkpoint, method, count):
    job = Job(samples.sample_set(), method, JobSettings(object=samples.OBJECT, check=False))
    made = Pipeline(job, checkpoint).samples(sample_ids([samples.NAME], range(count)))
    return sorted(made, key=lambda sample: sample.index)


def difference(first, second):
    """The largest of the samples' mean differences under their labels, in levels."""
    pairs = zip(first, second, strict=True)
    found = max(float((one.photo.pixels() - two.photo.pixels())[one.label].abs().mean()) * 255 for one, two in pairs)
    print(f"{found:.2f} levels")
    return found


@pytest.mark.parametrize("method", ["o2mag", "driftremover"])
def test_a_full_size_job_is_the_same_offloaded(weights, offload, method, cache, monkeypatch):
    checkpoint, kind = stock.checkpoint_from(weights), METHODS[method]
    method = kind(kind.defaults().taking({"steps": 3, "ago_steps": 2, "token_steps": 1}))
    loaded = images(checkpoint, method, 1)
    offload()
    monkeypatch.setenv("FLAWSMITH_CACHE", str(cache / "again"))
    assert difference(loaded, images(checkpoint, method, 1)) < 4


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_the_sandbox_draws_alike_in_a_batch_and_in_half_precision(preset, monkeypatch):
    method = O2MAG.preset(preset).changed(steps=10, ago_steps=0)
    together = images(sandbox.load(), method, 4)
    for dtype, limit in ((torch.float16, 2), (torch.bfloat16, 8)):
        checkpoint = sandbox.load()
        checkpoint.model.model.diffusion_model.to(dtype).dtype = dtype
        assert difference(together, images(checkpoint, method, 4)) < limit
    monkeypatch.setattr(generator, "batches_pay", lambda _: False)
    assert difference(together, images(sandbox.load(), method, 4)) < 1
