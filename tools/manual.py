"""`python run.py manual`: the editor's help pages and the node reference, from each node's schema and docstring."""

import inspect
import re
from pathlib import Path
from typing import Any

from ..core.comfy.start import start

ROOT = Path(__file__).parents[1]
_OPENING = """# Nodes

<!-- Written by `python run.py manual`. Edit the node's own schema or docstring. -->

The nodes are under **Flawsmith** in the editor, where each has this text as its help page. Defaults are the papers'.
[Workflows](workflows.md) shows them wired up, and [Methods](methods.md) says what they compute.
"""


def pages() -> dict[Path, str]:
    """Each file's text. The editor cannot follow links into docs/, so help pages keep only their words."""
    from ..nodes import NODES

    found, index, sections = {}, dict[str, list[str]](), []
    for node in NODES:
        schema, text = node.define_schema(), _page(node)
        found[ROOT / "web" / "docs" / f"{schema.node_id}.md"] = re.sub(r"\[([^]]+)]\([^)]+\)", r"\1", text)
        anchor = re.sub(r"[^\w -]", "", schema.display_name).lower().replace(" ", "-")
        index.setdefault(schema.category, []).append(f"[{schema.display_name}](#{anchor})")
        sections.append(f"## {schema.display_name}\n\n{text}")
    menus = _table(["Menu", "Nodes"], [[menu, ", ".join(links)] for menu, links in index.items()])
    return found | {ROOT / "docs" / "nodes.md": "\n".join([_OPENING, f"{menus}\n", *sections])}


def _page(node: Any) -> str:
    schema = node.define_schema()
    inputs = [[f"`{item.id}`", _kind(item), _default(item), item.tooltip] for item in schema.inputs]
    outputs = [[f"`{item.display_name or item.io_type}`", _kind(item), item.tooltip] for item in schema.outputs]
    parts = [
        schema.description,
        inspect.cleandoc(node.__doc__),
        _table(["Input", "Takes", "Default", "Meaning"], inputs),
        _table(["Output", "Gives", "Meaning"], outputs),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _kind(item: Any) -> str:
    if options := getattr(item, "options", None):
        return ", ".join(f"`{option}`" for option in options)
    if getattr(item, "max", None) is not None:
        return f"{item.min:g} to {item.max:,g}" if item.max < 1e6 else f"{item.min:g} or more"
    return str(item.get_io_type()).removeprefix("FLAWSMITH_")


def _default(item: Any) -> str:
    if (default := getattr(item, "default", None)) is None:
        return "optional" * item.optional
    if isinstance(default, str):
        return f"`{default}`" if default else "empty"
    return ("off", "on")[default] if isinstance(default, bool) else f"{default:g}"


def _table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows]) if rows else ""


if __name__ == "__main__":
    start(cpu=True)
    for file, content in pages().items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8", newline="\n")
