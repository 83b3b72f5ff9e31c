"""The commands that go back to a dataset's samples."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ..api import reviewing
from .arguments import CHECKPOINT, CPU, AddCommand


def add_commands(command: AddCommand) -> None:
    _add_remake(command("remake", "Make one sample of a dataset again, from its manifest line.", remake))


def remake(**options: Any) -> None:
    image, label = reviewing.remake(**options)
    print(f"Made line {options['line']} again as {image}, with its label in {label}")


def _add_remake(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR", help="A generated dataset, or its manifest.")
    add("--line", required=True, type=int, metavar="N", help="The sample's line in the manifest, counting from 1.")
    add("--out", required=True, type=Path, metavar="FILE.png", help="The label goes beside it, as FILE_mask.png.")
    add("--checkpoint", metavar=CHECKPOINT, help="The model, if the manifest's name for it does not find it.")
    add("--cpu", action="store_true", help=CPU)
