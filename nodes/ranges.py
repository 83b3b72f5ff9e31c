"""Gives every node the check that ComfyUI leaves out: that a linked number lies in its widget's range."""

from typing import Any

from comfy_api.latest import io

from ..core.comfy.wiring import require_in_range


def held_to_ranges(node: type[io.ComfyNode]) -> type[io.ComfyNode]:
    """Return the same node, but one that checks its numbers before it starts."""

    class Held(node):
        @classmethod
        def execute(cls, **inputs: Any) -> io.NodeOutput:
            for name, value in inputs.items():
                for one in value if cls.INPUT_IS_LIST else [value]:
                    if isinstance(one, int | float):
                        require_in_range(cls, {name: one})
            return super().execute(**inputs)

    Held.__name__ = node.__name__
    return Held
