"""Reads how the running workflow is wired, and holds a linked number to the range of the widget that it replaces."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import nodes as comfyui_nodes  # type: ignore[import-not-found]

from ..errors import InputError


class Link(NamedTuple):
    """Output number `output` of the node `source` feeds the input `name` of the node `target`."""

    source: str
    output: int
    target: str
    name: str


@dataclass(frozen=True)
class Wiring:
    """`prompt` is a workflow in the API's format, which maps each node's id to its type and its inputs."""

    prompt: Mapping[str, Mapping[str, Any]]

    def links(self) -> Iterator[Link]:
        for target, node in self.prompt.items():
            for name, value in node["inputs"].items():
                if isinstance(value, list):
                    yield Link(value[0], value[1], target, name)

    def of_type(self, node_type: str) -> list[str]:
        return [key for key, node in self.prompt.items() if node["class_type"] == node_type]

    def source(self, node: str, name: str) -> str | None:
        """Return the node that feeds one input, if any does."""
        return next((link.source for link in self.links() if (link.target, link.name) == (node, name)), None)

    def after(self, node: str) -> set[str]:
        """Return every node that depends on this one."""
        links = list(self.links())
        found: set[str] = set()
        newest = {node}
        while newest := {link.target for link in links if link.source in newest} - found:
            found |= newest
        return found

    def fed_by(self, node: str, output: int) -> Iterator[Link]:
        """Yield the links that an output's value ends up in, looking through the primitives that only pass it on."""
        for link in self.links():
            if (link.source, link.output) != (node, output):
                continue
            if self.prompt[link.target]["class_type"].startswith("Primitive"):
                yield from self.fed_by(link.target, 0)
            else:
                yield link

    def require_accepted(self, link: Link, value: float) -> None:
        """Refuse a number that the input at the end of this link would not take if it were typed in."""
        require_in_range(comfyui_nodes.NODE_CLASS_MAPPINGS[self.prompt[link.target]["class_type"]], {link.name: value})


def require_in_range(node: Any, values: Mapping[str, Any]) -> None:
    """Refuse any number that lies outside its widget's range. ComfyUI does that only for those that are typed in."""
    declared = node.INPUT_TYPES()
    for name, (_, *options) in (declared.get("required", {}) | declared.get("optional", {})).items():
        value = values.get(name)
        if not options or not isinstance(value, int | float):
            continue
        least = options[0].get("min", -math.inf)
        most = options[0].get("max", math.inf)
        if not least <= value <= most:
            raise InputError(f"{name} must be from {least} to {most}, but is given {value}. Change what feeds it.")
