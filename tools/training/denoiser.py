"""Trains the sandbox model's UNet and text encoder together. An interrupted run resumes from its last state."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from tqdm import trange

from ...core.comfy import sandbox
from ...core.comfy.sandbox_vae import CELL
from .captions import CaptionEncoder
from .examples import Example, guided_batch, pair, worded_batch
from .looks import token_batch
from .objective import losses

_SAVE_EVERY = 250
_RATE = 2e-3
_WARM_UP = 100
_WORDS_LEARNED = 4000  # until this step, every caption names its own defect
_GUIDED_FROM = 9750  # from this step, a third of the batches are guided, and a third keep the words meaningful
_TOKENS_FROM = 12_000  # a second course starts here, in which three batches of five are DriftRemover's
_DECAY = 0.4  # the last share of a course, in which the rate falls to zero
_RESIDUAL_ENDS = ("proj_out.weight", "out_layers.3.weight", "out.2.weight")


def train(folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = sandbox.blank_model(inpainting=True)
    text = CaptionEncoder()
    networks = nn.ModuleDict({"unet": model.model.diffusion_model.requires_grad_(), "text": text})
    _initialise(networks)
    networks.to(model.load_device)
    autoencoder = sandbox.load_autoencoder(folder).to(model.load_device)
    optimisers, update = _optimisers(networks)

    parts: list[nn.Module | torch.optim.Optimizer] = [networks, *optimisers]
    state_file, first = folder / "state.pt", 0
    if state_file.exists():
        state = torch.load(state_file, weights_only=True)
        first = state["step"]
        for part, saved in zip(parts, state["parts"], strict=True):
            part.load_state_dict(saved)

    means: dict[str, float] = {}
    for step in (bar := trange(first, steps, initial=first, total=steps, desc="denoiser", mininterval=30)):
        torch.manual_seed(step)
        rate, settling = _rate(step, steps)
        examples, guided = _batch(step, settling)
        terms = losses(model, text, autoencoder, examples, guided=guided)
        torch.stack(list(terms.values())).sum().backward()
        update(rate)
        means |= {name: 0.99 * means.get(name, term.item()) + 0.01 * term.item() for name, term in terms.items()}
        bar.set_postfix(means, refresh=False)
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            partial = state_file.with_suffix(".partial")
            torch.save({"step": step + 1, "parts": [part.state_dict() for part in parts]}, partial)
            partial.replace(state_file)
            _export(networks["unet"].state_dict(), folder / "unet.safetensors")
            _export(text.host_weights(), folder / "text.safetensors")


def _rate(step: int, steps: int) -> tuple[float, bool]:
    """The learning rate, which warms up and decays in each course, and whether it is decaying."""
    first, end = (0, min(steps, _TOKENS_FROM)) if step < _TOKENS_FROM else (_TOKENS_FROM, steps)
    decay = (end - step) / (end - first) / _DECAY
    return _RATE * min(1, (step - first + 1) / _WARM_UP, decay), decay < 1


def _batch(step: int, settling: bool) -> tuple[list[Example], bool]:
    """A step's examples, and whether they are a guided batch."""
    rng = np.random.default_rng(step)
    # Half-size windows teach the same lessons at a quarter of the cost, so full ones come mostly at the end.
    full = step % (2 if settling else 4) == 0
    side, pairs = (sandbox.SIDE * CELL, 4) if full else (sandbox.SIDE * CELL // 2, 8)
    if step >= _TOKENS_FROM:
        draw = (token_batch, guided_batch, token_batch, None, token_batch)[step % 5]
    else:
        draw = (None, guided_batch, worded_batch)[step % 3] if step >= _GUIDED_FROM else None
    if draw is None:
        return [example for _ in range(pairs) for example in pair(rng, side, misname=step >= _WORDS_LEARNED)], False
    return draw(rng, side, pairs), draw is guided_batch


def _initialise(networks: nn.Module) -> None:
    """The host leaves weights unset. Each residual branch starts closed."""
    for name, weight in networks.named_parameters():
        if name.endswith(("bias", *_RESIDUAL_ENDS)) or not weight.requires_grad:
            nn.init.zeros_(weight)
        elif weight.ndim == 1:
            nn.init.ones_(weight)
        elif name != "text.words.weight":
            nn.init.normal_(weight, std=0.3 if "embedding" in name else 0.7 * weight[0].numel() ** -0.5)


def _optimisers(networks: nn.Module) -> tuple[list[torch.optim.Optimizer], Callable[[float], None]]:
    """Muon for the UNet's hidden matrices and AdamW for the rest, and a function that steps both at a given rate."""
    trained = {name: weight for name, weight in networks.named_parameters() if weight.requires_grad}
    hidden = [
        weight
        for name, weight in trained.items()
        if name.startswith("unet") and weight.ndim > 1 and min(weight.shape[:2]) >= 32
    ]
    flat = [nn.Parameter(weight.data.flatten(1)) for weight in hidden]  # views: Muon takes only matrices
    rest = [weight for weight in trained.values() if not any(weight is matrix for matrix in hidden)]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.Muon(flat, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]

    def update(rate: float) -> None:
        nn.utils.clip_grad_norm_(trained.values(), 3.0, error_if_nonfinite=True, foreach=True)
        for view, weight in zip(flat, hidden, strict=True):
            view.grad = None if weight.grad is None else weight.grad.flatten(1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        networks.zero_grad()

    return optimisers, update


def _export(weights: dict[str, Tensor], file: Path) -> None:
    save_file({name: weight.half().cpu().contiguous() for name, weight in weights.items()}, file)
