"""`python run.py manual` writes the editor's help pages and the reference pages, from the nodes and the settings."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..core.comfy.start import start
from ..core.comparison.config import ComparisonConfig
from ..core.data.manifest import SampleRange
from ..core.data.readers.options import ReadingOptions
from ..core.data.writer import Export
from ..core.evaluation.config import EvaluationConfig
from ..core.methods import METHODS
from ..core.methods.interface import PAPER
from ..core.pipeline.job import JobSettings
from ..core.settings import Settings

ROOT = Path(__file__).parents[1]
_NODES_OPENING = """# Nodes

<!-- Written by `python run.py manual`. Edit the node's own schema or docstring. -->

The nodes are under **Flawsmith** in the editor, where each has this text as its help page. Defaults are the papers'.
[Workflows](workflows.md) shows them wired up, and [Methods](methods.md) says what they compute.
"""
_SETTINGS_OPENING = """# Settings

<!-- Written by `python run.py manual`. Edit the setting's own declaration. -->

Each setting is a flag of [the command line](command-line.md), and a keyword of [the Python API](python.md) with `_` for
`-`. A setting that is on or off also has a flag that starts with `--no-`. In the editor, each method's settings are the
widgets of its Settings node. A dataset records its settings under the keys given here.
"""


def pages() -> dict[Path, str]:
    """Return the text of each file that this tool writes."""
    return _node_pages() | {ROOT / "docs" / "settings.md": _settings_page()}


def _node_pages() -> dict[Path, str]:
    from ..nodes import NODES

    found = {}
    menus = defaultdict(list)
    sections = []
    for node in NODES:
        schema = node.define_schema()
        help_page = _node_text(node, _paragraphs)
        # The editor cannot follow links into docs/, so help pages keep only their words.
        found[ROOT / "web" / "docs" / f"{schema.node_id}.md"] = re.sub(r"\[([^]]+)]\([^)]+\)", r"\1", help_page)
        anchor = re.sub(r"[^\w -]", "", schema.display_name).lower().replace(" ", "-")
        menus[schema.category].append(f"[{schema.display_name}](#{anchor})")
        sections.append(f"## {schema.display_name}\n\n{_node_text(node, _table)}")
    index = _table(["Menu", "Nodes"], [[menu, ", ".join(links)] for menu, links in menus.items()])
    return found | {ROOT / "docs" / "nodes.md": "\n".join([_NODES_OPENING, f"{index}\n", *sections])}


def _node_text(node: Any, lay_out: Callable[[list[str], list[list[str]]], str]) -> str:
    schema = node.define_schema()
    inputs = [[f"`{item.id}`", _kind(item), _default(item), item.tooltip] for item in schema.inputs]
    outputs = [[f"`{item.display_name or item.io_type}`", _kind(item), item.tooltip] for item in schema.outputs]
    parts = [
        schema.description,
        inspect.cleandoc(node.__doc__),
        lay_out(["Input", "Takes", "Default", "Meaning"], inputs),
        lay_out(["Output", "Gives", "Meaning"], outputs),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _kind(item: Any) -> str:
    if options := getattr(item, "options", None):
        return ", ".join(f"`{option}`" for option in options)
    if getattr(item, "max", None) is not None:
        return f"{item.min:g} to {item.max:,g}" if item.max < 1e6 else f"{item.min:g} or more"
    return str(item.get_io_type()).removeprefix("FLAWSMITH_")


def _default(item: Any) -> str:
    default = getattr(item, "default", None)
    if default is None:
        return "optional" if item.optional else ""
    if isinstance(default, str):
        return f"`{default}`" if default else "empty"
    if isinstance(default, bool):
        return "on" if default else "off"
    return f"{default:g}"


def _settings_page() -> str:
    sections = [
        _settings_section("Reading a folder", ReadingOptions(), recorded=False),
        _settings_section("Which samples", SampleRange(), recorded=False),
        _settings_section("The dataset", Export()),
        _settings_section("Every method", JobSettings()),
    ]
    for method in METHODS.values():
        sections.append(_settings_section(f"`--method {method.name}`", method.defaults()))
        if len(method.presets) > 1:
            sections.append(_presets_section(method.name, method.presets))
    sections.append(_settings_section("`flawsmith evaluate`", EvaluationConfig(), recorded=False))
    sections.append(_settings_section("`flawsmith compare`", ComparisonConfig(), recorded=False))
    return "\n".join([_SETTINGS_OPENING, *sections])


def _settings_section(title: str, settings: Settings, *, recorded: bool = True) -> str:
    heads = ["Flag", "Default", "Takes", "Meaning"]
    if recorded:
        heads.append("Key")
    rows = []
    for option in settings.options().values():
        cells = [f"`{option.flag}`", option.shown_default, option.accepts, option.help, f"`{'.'.join(option.path)}`"]
        rows.append(cells[: len(heads)])
    return f"## {title}\n\n{_table(heads, rows)}\n"


def _presets_section(method: str, presets: Mapping[str, Settings]) -> str:
    rows = [[f"`{name}`", config.differences(presets[PAPER])] for name, config in presets.items() if name != PAPER]
    return f"### Presets of `{method}`\n\n{_table(['Preset', f'How it differs from `{PAPER}`'], rows)}\n"


def _table(heads: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def _paragraphs(heads: list[str], rows: list[list[str]]) -> str:
    """Lay out a table of sockets for the editor's help panel, which is too narrow for columns."""
    if not rows:
        return ""
    entries = [f"### {heads[0]}s"]
    for name, kind, *default, meaning in rows:
        facts = [kind, *(fact if fact == "optional" else f"default {fact}" for fact in default if fact)]
        entries.append(f"**{name.strip('`')}** ({'; '.join(facts)})  \n{meaning}")
    return "\n\n".join(entries)


if __name__ == "__main__":
    start(cpu=True)
    for file, content in pages().items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8", newline="\n")
