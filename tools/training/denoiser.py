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
from .appearance import token_batch
from .captions import CaptionEncoder
from .examples import Example, guided_batch, pair_batch, worded_batch
from .objective import losses

_SAVE_EVERY = 250
_RATE = 2e-3
_WARM_UP = 100
_WORDS_LEARNED = 4000  # until this step, every caption names its own defect
_GUIDED_FROM = 9750  # from this step, a third of the batches are guided, and a third keep the words meaningful
_SECOND_PHASE = 12_000  # a second phase starts here, in which three batches of five are DriftRemover's
_DECAY = 0.4  # the last share of a phase, in which the rate falls to zero
_RESIDUAL_ENDS = ("proj_out.weight", "out_layers.3.weight", "out.2.weight")


def train(folder: Path, steps: int) -> None:
    """Train up to step `steps` with the autoencoder in `folder`, and save the state and the weights there."""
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
    state_file = folder / "state.pt"
    first = 0
    if state_file.exists():
        state = torch.load(state_file, weights_only=True)
        first = state["step"]
        for part, saved in zip(parts, state["parts"], strict=True):
            part.load_state_dict(saved)

    means: dict[str, float] = {}
    bar = trange(first, steps, initial=first, total=steps, desc="denoiser", mininterval=30)
    for step in bar:
        torch.manual_seed(step)
        rate, settling = _rate(step, steps)
        examples, guided = _batch(step, settling)
        terms = losses(model, text, autoencoder, examples, guided=guided)
        torch.stack(list(terms.values())).sum().backward()
        update(rate)
        for name, term in terms.items():
            value = term.item()
            means[name] = 0.99 * means.get(name, value) + 0.01 * value
        bar.set_postfix(means, refresh=False)
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            partial = state_file.with_suffix(".partial")
            torch.save({"step": step + 1, "parts": [part.state_dict() for part in parts]}, partial)
            partial.replace(state_file)
            _export(networks["unet"].state_dict(), folder / "unet.safetensors")
            _export(text.comfy_weights(), folder / "text.safetensors")


def _rate(step: int, steps: int) -> tuple[float, bool]:
    """Return the learning rate, which warms up and decays in each phase, and whether it is decaying."""
    if step < _SECOND_PHASE:
        first, end = 0, min(steps, _SECOND_PHASE)
    else:
        first, end = _SECOND_PHASE, steps
    warm_up = (step - first + 1) / _WARM_UP
    decay = (end - step) / (end - first) / _DECAY
    return _RATE * min(1, warm_up, decay), decay < 1


def _batch(step: int, settling: bool) -> tuple[list[Example], bool]:
    """Return a step's examples, and whether they are a guided batch."""
    rng = np.random.default_rng(step)
    # Half-size windows teach the same things at a quarter of the cost, so full ones come mostly at the end.
    full_every = 2 if settling else 4
    if step % full_every == 0:
        side, pairs = sandbox.SIDE * CELL, 4
    else:
        side, pairs = sandbox.SIDE * CELL // 2, 8

    if step >= _SECOND_PHASE:
        cycle = ["token", "guided", "token", "pairs", "token"]
    elif step >= _GUIDED_FROM:
        cycle = ["pairs", "guided", "worded"]
    else:
        cycle = ["pairs"]
    match cycle[step % len(cycle)]:
        case "guided":
            return guided_batch(rng, side, pairs), True
        case "token":
            return token_batch(rng, side, pairs), False
        case "worded":
            return worded_batch(rng, side, pairs), False
        case _:
            return pair_batch(rng, side, pairs, misname=step >= _WORDS_LEARNED), False


def _initialise(networks: nn.Module) -> None:
    """Initialise the weights, which ComfyUI leaves unset. Each residual branch starts with an output of zero."""
    for name, weight in networks.named_parameters():
        if name.endswith(("bias", *_RESIDUAL_ENDS)) or not weight.requires_grad:
            nn.init.zeros_(weight)
        elif weight.ndim == 1:
            nn.init.ones_(weight)
        elif name != "text.words.weight":
            fan_in = weight[0].numel()
            std = 0.3 if "embedding" in name else 0.7 * fan_in**-0.5
            nn.init.normal_(weight, std=std)


def _optimisers(networks: nn.Module) -> tuple[list[torch.optim.Optimizer], Callable[[float], None]]:
    """Return Muon for the UNet's hidden matrices and AdamW for the rest, and a function to step both at a rate."""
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
