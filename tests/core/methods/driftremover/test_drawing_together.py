"""DriftRemover on a device where batches pay: the same results, and no more operations or waits for more samples."""

from functools import partial
from itertools import count

import pytest
import torch
from models import batch_sizes, random, relative_error, watching
from operations import Operations, waits
from shapes import box, speckle

from flawsmith.core.comfy import autoencoder, prompt
from flawsmith.core.comfy.inpainting import MaskedLatents
from flawsmith.core.compositing.cutout import ModelInput
from flawsmith.core.data import samples
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.methods.driftremover import DriftRemover, generator, textual_inversion
from flawsmith.core.methods.driftremover.config import DescentConfig, TextualInversionConfig
from flawsmith.core.methods.driftremover.equations import energies
from flawsmith.core.methods.driftremover.equations import textual_inversion as equations
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.pipeline.pipeline import Pipeline, sample_ids

SIDE = 32
# The third box is too thin for a patch, and the first and last are on one window.
WINDOWS = [
    ModelInput(speckle((SIDE, SIDE), photo), box((SIDE, SIDE), *place), seed)
    for seed, (photo, *place) in enumerate(
        [(0, 8, 8, 16, 20), (1, 12, 4, 16, 24), (2, 4, 20, 20, 4), (0, 0, 12, 20, 16)]
    )
]


@pytest.fixture
def started(inpainting, monkeypatch):
    """Starts a generator whose steps lie at timesteps 667, 334 and 1: AAR moves before two, and APO before the last."""

    def start(*, batching=True, **changes):
        monkeypatch.setattr(generator, "batches_pay", lambda _: batching)
        settings = {"steps": 3, "token_steps": 0, "aar_end": 0.7, "aar_repeats": 2, "aar_strength": 5} | changes
        job = Job(samples.sample_set(), DriftRemover.preset("paper").changed(**settings), JobSettings(object="washer"))
        return job.method.start(job.setup(inpainting))

    return start


def assert_alike(outputs, expected):
    for one, other in zip(outputs, expected, strict=True):
        assert (one.generated - other.generated).abs().max() < 0.5 / 255
        assert torch.equal(one.untouched, other.untouched)
        assert (one.label != other.label).sum() <= 2
    assert any(one.label.any() for one in outputs)


def test_a_sample_is_the_same_alone_in_a_batch_and_after_running_out_of_memory(started, inpainting):
    unet = inpainting.model.model.diffusion_model
    with batch_sizes(unet) as sizes:
        alone = started(batching=False).generate(samples.NAME, WINDOWS[2:])
    assert max(sizes) == 2
    calls = count()

    def run_out_in_the_second_steps_first_move(_):
        if next(calls) == 5:
            raise torch.cuda.OutOfMemoryError

    with batch_sizes(unet) as sizes, watching(unet, run_out_in_the_second_steps_first_move):
        together = started().generate(samples.NAME, WINDOWS)
    assert sizes == [4, 4, 4, 8, 4, 4, *[2] * 6, 8, 8]
    assert_alike(together[2:], alone)


def test_a_steps_operations_and_waits_do_not_grow_with_the_batch(started):
    drawer = started(aar_repeats=1, apo_threshold=0)
    drawer.prepare(samples.NAME, 0)

    def steps(windows):
        with Operations() as counter:
            drawer.progress = counter.progress
            drawer.generate(samples.NAME, windows)
        return counter.steps[1:-1]

    with_aar, with_apo_and_capture = steps(WINDOWS[:2])
    assert steps(WINDOWS * 2) == [with_aar, with_apo_and_capture]
    assert 0 < waits(with_aar) < 100 < with_aar.total()


def test_a_window_goes_through_the_vae_once_however_many_boxes_it_has(started, monkeypatch):
    drawer = started(steps=2, aar_strength=0, apo_strength=0)
    passes, whole = [], autoencoder._whole
    monkeypatch.setattr(autoencoder, "_whole", lambda *inputs: passes.append(len(inputs[-1])) or whole(*inputs))
    drawer.generate(samples.NAME, WINDOWS)
    assert sum(passes) == 2 * 3 + 2 * 4  # each window in and out, and each sample's blanked window and result


def test_a_type_is_prepared_once_however_many_references_it_has(inpainting):
    inputs = samples.sample_set()
    three = DefectSet({samples.NAME: list(inputs.defects[samples.NAME]) * 3}, inputs.good)
    pipeline = Pipeline(Job(three, DriftRemover.preset("fast")), inpainting)
    assert pipeline.references_of(sample_ids([samples.NAME], range(6))) == [(samples.NAME, 0)]


def test_each_latent_rests_at_its_own_threshold_and_has_its_own_limit():
    sigmas = torch.tensor([1.0, 0.5])
    descent = DescentConfig(threshold=0.1, strength=0.5 / float(energies.step_size(*sigmas)))
    descend = partial(energies.descend, lambda z: (z.square().sum(1), z), descent=descent)
    z = torch.tensor([[0.1, 0.1], [1.0, 0.0], [9.0, 3.0]])
    assert torch.equal(descend(z, *sigmas), torch.cat([descend(one, *sigmas) for one in z.split(1)]))


def test_no_step_of_token_learning_waits_for_the_device(inpainting):
    model, clip, vae = inpainting
    pictures = MaskedLatents.encode(vae, WINDOWS[0].pixels[None], WINDOWS[0].mask[None])
    config = TextualInversionConfig(steps=3, batch=2)
    start = prompt.word_vectors(clip, "rust")
    with Operations() as learning:
        textual_inversion.fitted(model, clip, pictures, start, config=config, seed=0, progress=learning.progress)
    # AdamW reads its own count of steps, which it keeps in main memory on every device.
    start.grad = start.clone()
    adam = torch.optim.AdamW([start])
    adam.step()
    with Operations() as of_adam:
        adam.step()
    assert waits(learning.steps[2]) == waits(of_adam.steps[0])


def test_a_stretch_that_overflowed_is_run_again_and_gives_the_same_token():
    config = TextualInversionConfig(steps=3 * equations.STRETCH - 1, batch=2, rate=0.01)

    def learned(overflowing):
        calls = []

        def objective(vectors, batch, *, checked):
            calls.append(checked)
            error = vectors - batch.noise.mean(0)
            return error.square().mean(), error * (torch.inf if len(calls) == overflowing else 1)

        draws = equations.batches(torch.Size([1, 1, 8]), torch.ones(10), config.batch, seed=0)
        return *equations.optimise(objective, random(0, 1, 8), draws, config), sum(calls)

    vectors, losses, checked = learned(None)
    assert (len(losses), checked) == (config.steps, 0)
    again, again_losses, checked = learned(equations.STRETCH + 7)
    assert checked == equations.STRETCH
    assert relative_error(again, vectors) == relative_error(again_losses, losses) == 0
