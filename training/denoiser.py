"""Trains the sandbox model's UNet and text encoder together. An interrupted run resumes from its last state."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from ..host import sandbox
from .captions import CaptionEncoder
from .courses import Courses
from .objective import losses

_SAVE_EVERY = 250
_RESIDUAL_ENDS = ("proj_out.weight", "out_layers.3.weight", "out.2.weight")


def train(folder: Path, steps: int, pairs: int) -> None:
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
    courses, workers = Courses(steps, pairs), max((os.cpu_count() or 1) - 2, 0)
    batches = DataLoader(
        courses, None, sampler=range(first, steps), num_workers=workers, collate_fn=lambda batch: batch
    )
    for step, batch in enumerate(bar := tqdm(batches, "denoiser", steps, initial=first, mininterval=30), first):
        torch.manual_seed(step + steps)  # not the seed that drew the batch
        terms = losses(model, text, autoencoder, batch)
        torch.stack(list(terms.values())).sum().backward()
        update(courses.rate(step))
        means |= {name: 0.99 * means.get(name, term.item()) + 0.01 * term.item() for name, term in terms.items()}
        bar.set_postfix(means, refresh=False)
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            partial = state_file.with_suffix(".partial")
            torch.save({"step": step + 1, "parts": [part.state_dict() for part in parts]}, partial)
            partial.replace(state_file)
            _export(networks["unet"].state_dict(), folder / "unet.safetensors")
            _export(text.host_weights(), folder / "text.safetensors")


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
