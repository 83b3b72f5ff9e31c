"""Memory at SD 1.5's size, counted on meta tensors."""

import comfy.model_management
import pytest
import torch

from flawsmith.core.comfy import footprint
from flawsmith.tools.benchmarks.allocations import peak
from flawsmith.tools.benchmarks.memory import GB, Count


@pytest.fixture(scope="module")
def count():
    with torch.inference_mode():
        return Count(torch.float16)


@pytest.fixture
def card(count, monkeypatch):
    """Makes ComfyUI find a card of so many gigabytes, which holds the text encoder and the VAE but not yet the UNet."""

    def of(gigabytes):
        free = gigabytes * GB - count.weights + count.model.model_size()
        monkeypatch.setattr(comfy.model_management, "get_free_memory", lambda *_: free)
        return gigabytes * GB

    return of


def test_the_count_follows_allocations_views_and_what_autograd_keeps():
    def work():
        kept = torch.ones(1000, device="meta", requires_grad=True).exp().exp()[:10].sum()  # three tensors
        for _ in range(3):
            torch.ones(500, device="meta").view(5, 100).add_(1)
        return kept

    with torch.inference_mode(False), torch.enable_grad():
        assert peak(work) == 4 * (3 * 1000 + 1 + 500)


def test_ago_and_token_learning_fit_in_5_gb(count, card):
    assert count.weights == pytest.approx(2.13 * GB, rel=0.01)
    size = card(5)
    assert count.weights + count.ago(count.backward()) < size
    assert count.weights + count.token(count.backward(4, encoder=True)) < size


def test_every_method_generates_in_4_gb(count, card):
    size = card(4)
    o2mag = count.o2mag()
    assert count.weights + max(o2mag, count.aar(count.backward()), count.guided_step(), count.vae()) < size
    assert o2mag < footprint.of(count.model.model, (64, 64)).sample < 2 * o2mag


def test_aar_moves_as_many_latents_at_once_as_fit(count, card):
    size = card(12)
    backward = count.backward(32)
    assert 4 < backward.rows < 32
    assert count.weights + count.aar(backward) < size


def test_a_larger_card_takes_as_many_rows_as_fit(count, card):
    for gigabytes, rows in ((12, 4), (6, 1), (7, 2)):
        size = card(gigabytes)
        backward = count.backward(4, encoder=True)
        assert (backward.rows, backward.recomputes) == (rows, False)
    assert count.weights + count.token(backward) < size


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=["fp16", "fp32"])
def test_the_budget_is_just_above_the_count(dtype, request):
    if dtype == torch.float32 and not request.config.getoption("--full-size"):
        pytest.skip("needs --full-size")
    count = Count(dtype)
    budget = footprint.of(count.model.model, (64, 64))
    assert 1 < budget.kept.of(1) / count.ago(count.forced()) < 1.15
    assert 1 < budget.recomputed.of(1) / count.ago(count.forced(recomputes=True)) < 1.15
