"""The commands that go back to a dataset's samples."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ..api import reviewing
from .arguments import CHECKPOINT, CPU, AddCommand

_DATASET = "A generated dataset, or its manifest."
_DEFECT = "The sample's type."


def add_commands(command: AddCommand) -> None:
    _add_remake(command("remake", "Make one sample of a dataset again.", remake))
    _add_discard(command("discard", "Remove samples from a dataset for good.", discard))
    _add_share(command("share", "Write a zip archive of a dataset, without its real defects.", share))


def remake(**options: Any) -> None:
    image, label = reviewing.remake(**options)
    print(f"Made the sample again as {image}, with its label in {label}")


def discard(dataset: Path, defect: str, index: list[int]) -> None:
    for one in index:
        reviewing.discard(dataset, defect=defect, index=one)
        print(f"Discarded {defect} {one}.")
    print("Run the job again to make a new sample for each.")


def share(**options: Any) -> None:
    print(f"Wrote {reviewing.share(**options)}, which holds no photo of a real defect.")


def _add_discard(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR", help=_DATASET)
    add("--defect", required=True, metavar="TYPE", help=_DEFECT)
    add("--index", required=True, type=int, nargs="+", metavar="N", help="The index of each sample of that type.")


def _add_share(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DIR", help=_DATASET)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.zip", help="A new file.")


def _add_remake(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR", help=_DATASET)
    add("--defect", metavar="TYPE", help=f"{_DEFECT} By default it is the first in the manifest.")
    which = parser.add_mutually_exclusive_group(required=True).add_argument
    which("--index", type=int, metavar="N", help="The sample's index among those of its type.")
    which("--line", type=int, metavar="N", help="Or the sample's line in the manifest, counting from 1.")
    add("--out", required=True, type=Path, metavar="FILE.png", help="The label goes beside it, as FILE_mask.png.")
    add("--checkpoint", metavar=CHECKPOINT, help="The model, if the manifest's name for it does not find it.")
    add("--cpu", action="store_true", help=CPU)
