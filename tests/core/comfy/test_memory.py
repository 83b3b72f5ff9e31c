"""Running out of memory: every kind of error is retried, and the result does not depend on how the work was split."""

import shutil
import weakref
from contextlib import contextmanager
from itertools import count

import comfy.model_management
import pytest
import torch
from comfy.ldm.modules import attention
from graph import Fill
from models import conditioning, narrow_model, random, relative_error, watching
from shapes import box, speckle

from flawsmith.core.comfy import autoencoder, memory, passes, prompt
from flawsmith.core.comfy.backward import BackwardPasses
from flawsmith.core.comfy.inpainting import MaskedLatents
from flawsmith.core.comfy.model import training_sigmas
from flawsmith.core.errors import InputError
from flawsmith.core.methods.driftremover import textual_inversion
from flawsmith.core.methods.driftremover.equations.textual_inversion import batches
from flawsmith.core.methods.o2mag import ago
from flawsmith.core.methods.o2mag.config import O2MAGConfig
from flawsmith.core.progress import Progress

ERRORS = {
    "cuda allocator": (torch.cuda.OutOfMemoryError, ""),
    "cuda driver": (getattr(torch, "AcceleratorError", RuntimeError), "CUDA error: out of memory"),
    "cublas": (RuntimeError, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    "mps": (RuntimeError, "MPS backend out of memory (MPS allocated: 8.9 GB, other allocations: 0.2 GB)"),
    "mps buffer": (RuntimeError, "Invalid buffer size: 8.00 GB"),
    "intel": (RuntimeError, "Native API failed. Native API returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)"),
    "python": (MemoryError, ""),
}


def run_out():
    kind, message = ERRORS["mps"]
    raise kind(message)


@contextmanager
def short_of_memory(module, calls):
    """The module runs out of memory at these of its calls, counting from 0."""
    numbers = count()
    with watching(module, lambda _: run_out() if next(numbers) in calls else None):
        yield
    assert next(numbers) > max(calls)


@pytest.mark.parametrize(("kind", "message"), ERRORS.values(), ids=ERRORS)
def test_every_kind_of_error_halves_a_batch_and_frees_its_tensors(narrow, kind, message):
    held = []

    def work(batch):
        assert not any(tensor() is not None for tensor in held)
        tensor = torch.ones(1)
        held.append(weakref.ref(tensor))
        if len(batch) > 2:
            raise kind(message)
        return list(batch)

    batcher = memory.Batcher(narrow, 16)
    assert batcher.map(work, range(9)) == list(range(9))
    assert batcher.size == 2


def test_the_cpus_own_error_counts_and_other_errors_do_not():
    with pytest.raises(memory.NoMemoryError, match="--lowvram"):
        memory.shrinking(lambda: torch.empty(2**60, dtype=torch.uint8), lambda: False)
    with pytest.raises(RuntimeError, match="must match"):
        memory.shrinking(lambda: torch.ones(2) + torch.ones(3), pytest.fail)


def test_one_sample_that_does_not_fit_is_tried_with_fewer_weights_loaded(narrow):
    reserved = comfy.model_management.extra_reserved_memory
    usual = reserved()
    batcher = memory.Batcher(narrow, 16)
    assert batcher.map(lambda batch: list(batch) if reserved() > usual else run_out(), range(3)) == [0, 1, 2]
    with pytest.raises(memory.NoMemoryError):
        batcher.map(lambda _: run_out(), range(3))
    assert reserved() == usual


def test_backward_passes_try_every_smaller_form_before_they_give_up(narrow, monkeypatch):
    backward = BackwardPasses(narrow, torch.Size([1, 4, 16, 16]), rows=4)
    loads, forms = [], []
    monkeypatch.setattr(comfy.model_management, "load_models_gpu", lambda *_, **asked: loads.append(asked))

    def work():
        forms.append((backward.rows, backward.recomputes, len(loads)))
        run_out()

    with pytest.raises(InputError, match="ran out of memory"):
        backward.run(work)
    assert forms == [(4, False, 0), (2, False, 0), (1, False, 0), (1, True, 0), (1, True, 1)]
    assert not any("forward" in vars(module) for module in narrow.model.modules())


def test_ago_gives_the_same_prompt_after_running_out_of_memory(narrow, cache):
    def optimised():
        shutil.rmtree(cache)
        prompts = map(conditioning, random(2, 2, 1, 77, 64))
        config = O2MAGConfig(ago_steps=2)
        latent = random(1, 1, 4, 16, 16)
        return ago.optimise_prompt(narrow, latent, *prompts, config=config, seed=0, progress=Progress())[0][0]

    whole = optimised()
    # Call 3 is the second step's positive row, and call 6 is its recomputation, inside the backward pass.
    with short_of_memory(narrow.model.diffusion_model.middle_block[2].in_layers, {3, 6}):
        assert (optimised() - whole).abs().max() < 1e-5


def test_a_tokens_gradient_is_the_same_in_every_form(sandbox):
    model = narrow_model(inpainting=True)
    pictures = MaskedLatents.encode(sandbox.vae, speckle((32, 32))[None], box((32, 32), 8, 8, 12, 16)[None])
    batch = next(batches(pictures.latents.shape, training_sigmas(model), 4, seed=0))
    vectors = prompt.word_vectors(sandbox.clip, "rust")
    with textual_inversion.objective(model, sandbox.clip, pictures, 4) as objective:
        loss, gradient = objective(vectors, batch)
        # The second failure comes once half of the batch has been added up.
        for calls, form in (({0, 2}, (1, False)), ({0}, (1, True))):
            with short_of_memory(model.model.diffusion_model.middle_block[1], calls):
                split_loss, split_gradient = objective(vectors, batch)
            assert (objective.backward.rows, objective.backward.recomputes) == form
            assert float(split_loss) == pytest.approx(float(loss), rel=1e-5)
            assert relative_error(split_gradient, gradient) < 1e-4


def test_guidance_is_the_same_recomputed_while_attention_is_split_by_free_memory(narrow, sandbox, monkeypatch):
    fill = Fill(narrow, sandbox.clip, sandbox.vae)

    def sampled(strength=30):
        return fill.sample(fill.aar(repeats=1, strength=strength), steps=3)["samples"]

    whole = sampled()
    assert relative_error(sampled(strength=0), whole) > 1e-2
    monkeypatch.setattr(attention, "optimized_attention", attention.attention_sub_quad)
    monkeypatch.setattr(passes, "back_end", lambda *_: {})
    free = (2 ** (16 + number % 15) for number in count())
    monkeypatch.setattr(
        comfy.model_management, "get_free_memory", lambda _=None, both=False: (next(free),) * 2 if both else 2**20
    )
    calls = []
    with watching(narrow.model.diffusion_model.middle_block[0].in_layers, lambda x: calls.append(x.requires_grad)):
        assert relative_error(sampled(), whole) < 1e-4
    assert calls.count(True) == 2  # one move: the pass that keeps nothing, and its recomputation


@pytest.mark.parametrize(("kind", "message"), list(ERRORS.values())[:4], ids=list(ERRORS)[:4])
def test_the_vae_tries_again_whole_and_not_in_tiles(sandbox, monkeypatch, kind, message):
    pixels = torch.stack([speckle((64, 64), seed) for seed in (0, 1)])
    latents = autoencoder.encode(sandbox.vae, pixels)
    decoded = autoencoder.decode(sandbox.vae, latents[:1])
    network = sandbox.vae.first_stage_model

    def failing_once(convert):
        numbers = count()

        def call(*args):
            if not next(numbers):
                raise kind(message)
            return convert(*args)

        return call

    for name in ("encode", "decode"):
        monkeypatch.setattr(network, name, failing_once(getattr(network, name)))
        monkeypatch.setattr(type(sandbox.vae), f"{name}_tiled_", pytest.fail)
    assert torch.equal(autoencoder.encode(sandbox.vae, pixels), latents)
    assert torch.equal(autoencoder.decode(sandbox.vae, latents[:1]), decoded)


def test_a_vae_that_overflows_is_an_error(sandbox):
    with pytest.raises(InputError, match="VAE gave NaN"):
        autoencoder.decode(sandbox.vae, torch.full((1, 4, 8, 8), torch.nan))
