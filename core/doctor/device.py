"""Checks that the device has room for the model's work."""

from ..comfy import footprint, machine
from ..comfy.model import Checkpoint, cell_side, window_side
from .report import Finding

_GB = 10**9


def check(checkpoint: Checkpoint) -> Finding:
    """This fails only if the work itself cannot fit. Weights that do not fit are offloaded, which only costs time."""
    model, _, vae = checkpoint
    side = window_side(model, vae) // cell_side(vae)
    cost = footprint.of(model.model, (side, side))
    usable = machine.usable_memory(model)
    weights = model.model_size()
    least = max(cost.sample, cost.recomputed.of(1))
    if usable >= weights + cost.kept.of(1):
        outlook = "Everything fits."
    elif usable >= weights + least:
        outlook = "Gradients will recompute their blocks, which is somewhat slower."
    elif usable >= least:
        outlook = "Some weights will be offloaded, which is much slower."
    else:
        outlook = "That is too little. Close other programs that use the device."
    return Finding(
        usable >= least,
        f"{usable / _GB:.1f} of the device's {machine.total_memory(model) / _GB:.1f} GB can be used. "
        f"The UNet's weights take {weights / _GB:.2f} GB, and its work at least {least / _GB:.2f} GB. {outlook}",
    )
