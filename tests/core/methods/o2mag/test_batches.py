"""A batch that mixes masks, windows and references: each sample's own result, at a cost that does not grow with it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import batch_sizes, narrow_model, random, relative_error
from operations import Operations, waits
from shapes import box, speckle

from flawsmith.core.comfy import autoencoder, memory
from flawsmith.core.comfy.model import LATENT_SIDE, Checkpoint
from flawsmith.core.compositing.cutout import ModelInput
from flawsmith.core.data.memory import real_defects
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.diffusion.attention import attend, attend_among
from flawsmith.core.methods.o2mag import O2MAG, recordings, triag
from flawsmith.core.methods.o2mag.config import O2MAGConfig
from flawsmith.core.methods.o2mag.generator import O2MAGGenerator
from flawsmith.core.pipeline.job import Job, JobSettings

SIZE = 64, 64


@pytest.fixture
def make(sandbox, monkeypatch):
    """Returns a function that starts a generator with six references, whose outputs are latents."""
    model = narrow_model()
    model.model.latent_format.scale_factor = 4.0
    model.set_attachments(LATENT_SIDE, 16)
    monkeypatch.setattr(autoencoder, "decode", lambda _, latent: latent)
    masks = [box(SIZE, 8, 12, 8 + 4 * number, 12) for number in range(6)]
    photos = [speckle(SIZE, number, spread=0.6) - 0.2 * mask[..., None] for number, mask in enumerate(masks)]
    inputs = DefectSet({"crack": real_defects(photos, masks, Photo.exact)}, [])

    def start(progress=None, **settings):
        config = O2MAGConfig(**{"steps": 4, "ago_steps": 0} | settings)
        job = Job(inputs, O2MAG(config), JobSettings(focus=False))
        return O2MAGGenerator(config, job.setup(Checkpoint(model, sandbox.clip, sandbox.vae), progress))

    return start


def windows(count):
    """Masks of different sizes, on half as many windows."""
    return [
        ModelInput(speckle(SIZE, 10 + n // 2, spread=0.6), box(SIZE, 4, 2 * n, 8 + 2 * n, 20), n, reference=n % 2)
        for n in range(count)
    ]


def test_a_mixed_batch_gives_each_input_its_own_result(make, monkeypatch):
    inputs = windows(4)
    inputs[3] = inputs[3]._replace(mask=box(SIZE, 1, 1, 62, 62))  # it leaves no cell outside
    generator = make(ago_steps=1)
    alone = [generator.generate("crack", [one])[0].generated for one in inputs]
    on_a_cpu = generator.generate("crack", inputs[:2])
    assert all(torch.equal(output.generated, expected) for output, expected in zip(on_a_cpu, alone, strict=False))
    monkeypatch.setattr(triag, "batches_pay", lambda _: True)
    for output, expected in zip(generator.generate("crack", inputs), alone, strict=True):
        assert relative_error(output.generated, expected) < 1e-4


def test_a_steps_operations_and_waits_do_not_grow_with_the_batch(make, monkeypatch):
    monkeypatch.setattr(triag, "batches_pay", lambda _: True)
    counter = Operations()
    generator = make(counter.progress, warm_start=0.6, boost_start=0.0, boost_end=1.0, inverted=False)
    generator.generate("crack", windows(2))

    def steps(copies):
        """The second step, which is in the warm start, and the last. The first splits the masks."""
        with counter:
            generator.generate("crack", windows(4) * copies)
        return counter.steps[-4], counter.steps[-2]

    for few, many in zip(steps(1), steps(4), strict=True):
        assert few["scaled_dot_product_attention"] > 0
        assert many == few
        assert waits(many) <= 24


@pytest.mark.parametrize(("spare", "copies_each_step"), [(2**30, False), (0, True)])
def test_a_references_keys_stay_on_the_device_if_there_is_room(make, monkeypatch, spare, copies_each_step):
    monkeypatch.setattr(memory, "spare", lambda _: spare)
    generator = make()
    first = generator.generate("crack", windows(1))[0].generated
    copies = []
    monkeypatch.setattr(recordings, "_moved", lambda recording, device: copies.append(device) or recording)
    assert torch.equal(generator.generate("crack", windows(1))[0].generated, first)
    assert len(copies) == 4 * copies_each_step


def test_the_latest_four_references_are_not_recorded_again(make):
    generator = make(steps=2)
    (window,) = windows(1)

    def evaluations(reference):
        with batch_sizes(generator.model.model.diffusion_model) as sizes:
            generator.generate("crack", [window._replace(reference=reference)])
        return sum(sizes)

    for reference in range(5):
        evaluations(reference)
    assert [evaluations(reference) for reference in (1, 4, 0)] == [8, 8, 8 + 6]


def test_both_prompts_share_the_layers_before_the_first_cross_attention(make):
    generator = make(steps=2, warm_start=0.0)
    generator.generate("crack", windows(1))
    residual, transformer = generator.model.model.diffusion_model.input_blocks[1]
    block = transformer.transformer_blocks[0]
    with (
        batch_sizes(residual.in_layers) as first,
        batch_sizes(block.attn1.to_q) as second,
        batch_sizes(block.attn2.to_q) as prompted,
    ):
        generator.generate("crack", windows(1))
    assert (set(first), set(second), set(prompted)) == ({1}, {1}, {2})


@given(st.lists(st.booleans(), min_size=2, max_size=12).filter(any), st.sampled_from([0.05, 0.7, 1.0]))
def test_hidden_keys_are_as_good_as_absent(real, temperature):
    real = torch.tensor(real)
    q, k, v = 3 * random(0, 3, 1, len(real), 16)
    expected = attend(q, k[:, real], v[:, real], 2, temperature=temperature)
    assert relative_error(attend_among(q, k, v, 2, real[None], temperature=temperature), expected) < 1e-4
