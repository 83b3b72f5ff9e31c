"""Refuses wirings whose result would be wrong in a way that no tensor shows."""

from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.wiring import Wiring
from ..core.errors import InputError
from . import sockets

FOCUS = "FlawsmithFocusOnDefect"
SWEEP = "FlawsmithSweepSetting"

HIDDEN = [io.Hidden.prompt, io.Hidden.unique_id]
"""The hidden inputs of a node that calls `wiring`."""


def wiring(node: type[io.ComfyNode]) -> tuple[Wiring, str]:
    """Return the running workflow and this node's id in it. A node that is called from Python has neither."""
    if node.hidden is None:
        return Wiring({}), ""
    return Wiring(node.hidden.prompt), node.hidden.unique_id


def window_mask(node: type[io.ComfyNode], mask: Tensor, name: str) -> Tensor:
    """Return the one mask that an input holds, which must lie on a window."""
    require_window_mask(node, name)
    return sockets.one_mask(mask, name)


def require_window_mask(node: type[io.ComfyNode], name: str) -> None:
    """Refuse the whole photo's mask. It may have a window's very size, so only its link tells the two apart."""
    graph, own = wiring(node)
    source = graph.source(own, name)
    focuses = graph.of_type(FOCUS)
    if source is not None and zooms(graph) and not any(source in {one, *graph.after(one)} for one in focuses):
        given = {graph.source(one, "mask") or "" for one in focuses}
        if any(source in {one, *graph.after(one)} or one in graph.after(source) for one in given):
            raise full_size_error(name)


def zooms(graph: Wiring) -> bool:
    """Return whether a window may show less than its whole photo. Only a graph with `focus` off rules that out."""
    leading = [graph.prompt[one]["inputs"] for one in graph.of_type(FOCUS) if graph.source(one, "match") is None]
    return not leading or any(inputs["focus"] or inputs["zoom"] for inputs in leading)


def full_size_error(name: str) -> InputError:
    return InputError(
        f"{name} is the whole photo's mask, but this node works in a window. Connect Focus on Defect's mask output."
    )


def require_no_sweep_beside(node: type[io.ComfyNode], spots: int) -> None:
    """Refuse several spots if a sweep joins them further on, since ComfyUI would pair each spot with one value."""
    graph, own = wiring(node)
    for sweep in graph.of_type(SWEEP):
        swept = graph.after(sweep)
        if spots > 1 and own not in swept and swept & graph.after(own):
            raise InputError(
                f"The mask has {spots} separate spots, and single stages cannot be swept over several. "
                "Paint one spot, or sweep Synthesize Defects or its Settings node."
            )
