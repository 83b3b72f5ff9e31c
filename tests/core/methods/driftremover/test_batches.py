"""DriftRemover on a device where batches pay: the same results, and no more operations or waits for more samples."""

from collections import Counter
from functools import partial
from itertools import count, pairwise

import pytest
import torch
from models import batch_sizes, random, relative_error, watching
from shapes import box, speckle
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flawsmith.core.comfy import autoencoder, prompt
from flawsmith.core.comfy.inpainting import MaskedLatents
from flawsmith.core.compositing.cutout import ModelInput
from flawsmith.core.data import samples
from flawsmith.core.methods.driftremover import DriftRemover, generator, textual_inversion
from flawsmith.core.methods.driftremover.config import DescentConfig, TextualInversionConfig
from flawsmith.core.methods.driftremover.equations import energies
from flawsmith.core.methods.driftremover.equations import textual_inversion as equations
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.progress import Progress

SIDE = 48
# The third box is too thin for a patch, and the first and last are on one window.
WINDOWS = [
    ModelInput(speckle((SIDE, SIDE), photo), box((SIDE, SIDE), *place), seed)
    for seed, (photo, *place) in enumerate(
        [(0, 8, 8, 24, 20), (1, 20, 4, 16, 36), (2, 12, 30, 20, 4), (0, 0, 24, 24, 24)]
    )
]

# On a GPU these read a value back, or copy one from Python, and so wait for all the work before them.
WAITS = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal", "allclose", "masked_select", "lift_fresh"}


class Dispatched(TorchDispatchMode):
    """Counts operations by name. Indexing by a mask has to find where it is true, so that counts as `nonzero`."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if name.startswith("index") and any(getattr(one, "dtype", None) is torch.bool for one in tree_leaves(args[1])):
            name = "nonzero"
        self.counts[name] += 1
        return func(*args, **(kwargs or {}))


def waits(counts):
    return sum(counts[name] for name in WAITS)


def counted_by_step(work):
    """The operations between each two reports that the work makes to the progress that it is given."""
    marks = []
    with Dispatched() as dispatched:
        work(Progress(show=lambda *_: marks.append(dispatched.counts.copy())))
    return [after - before for before, after in pairwise(marks)]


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
        alone = started(batching=False).generate(samples.NAME, WINDOWS[1:])
    assert max(sizes) == 2
    calls = count()

    def run_out_in_the_second_steps_first_move(_):
        if next(calls) == 5:
            raise torch.cuda.OutOfMemoryError

    with batch_sizes(unet) as sizes, watching(unet, run_out_in_the_second_steps_first_move):
        together = started().generate(samples.NAME, WINDOWS)
    assert sizes == [4, 4, 4, 8, 4, 4, *[2] * 6, 8, 8]
    assert_alike(together[1:], alone)


def test_a_steps_operations_and_waits_do_not_grow_with_the_batch(started):
    drawer = started(aar_repeats=1, apo_threshold=0)
    drawer.prepare(samples.NAME, 0)

    def draw(windows, progress):
        drawer.progress = progress
        drawer.generate(samples.NAME, windows)

    with_aar, with_apo_and_capture = counted_by_step(partial(draw, WINDOWS[:2]))
    assert counted_by_step(partial(draw, WINDOWS * 2)) == [with_aar, with_apo_and_capture]
    assert 0 < waits(with_aar) < 100 < with_aar.total()


def test_a_window_goes_through_the_vae_once_however_many_boxes_it_has(started, monkeypatch):
    drawer = started(steps=2, aar_strength=0, apo_strength=0)
    passes, whole = [], autoencoder._whole
    monkeypatch.setattr(autoencoder, "_whole", lambda *inputs: passes.append(len(inputs[-1])) or whole(*inputs))
    drawer.generate(samples.NAME, WINDOWS)
    assert sum(passes) == 2 * 3 + 2 * 4  # each window in and out, and each sample's blanked window and result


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
    _, second = counted_by_step(
        lambda progress: textual_inversion.fitted(
            model, clip, pictures, start, config=config, seed=0, progress=progress
        )
    )
    # AdamW reads its own count of steps, which it keeps in main memory on every device.
    start.grad = start.clone()
    adam = torch.optim.AdamW([start])
    adam.step()
    with Dispatched() as of_adam:
        adam.step()
    assert waits(second) == waits(of_adam.counts)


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
