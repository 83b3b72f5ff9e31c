"""The commands that measure whether samples help a detector."""

import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

from ..api import evaluating
from ..comparison.config import ComparisonConfig
from ..data.readers.options import ReadingOptions
from ..evaluation.config import EvaluationConfig
from ..evaluation.report import PAGE
from ..pipeline.job import JobSettings
from .arguments import CHECKPOINT, CPU, AddCommand, add_flag, add_settings, add_workers, amount, help_of

_NAME = "The type of the real defects that no folder or label names."


def add_commands(command: AddCommand) -> None:
    _add_compare(command("compare", "Find out which recipe helps a detector most on your own photos.", compare))
    _add_evaluate(command("evaluate", "Find out whether a dataset beats its real photos alone.", evaluate))


def evaluate(**options: Any) -> None:
    report = evaluating.evaluate(**options)
    print(report.text(evaluating.report_folder(options["dataset"], options.get("out")) / PAGE))


def compare(**options: Any) -> None:
    report = evaluating.compare(**options, log=partial(print, file=sys.stderr, flush=True))
    print(report.text(evaluating.comparison_folder(options["dataset"], options.get("out")) / PAGE))


def _add_evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR", help="A generated dataset, in any format.")
    add("--real", type=Path, metavar="DIR", help="Real labelled photos. Default: the dataset's real validation photos.")
    add("--name", metavar="WORD", help=_NAME)
    add("--out", type=Path, metavar="DIR", help="The folder for the report. Default: evaluation, in the dataset.")
    add_settings(add, EvaluationConfig())
    add("--cpu", action="store_true", help=CPU)
    add_settings(parser.add_argument_group("overriding how --real is read").add_argument, ReadingOptions())


def _add_compare(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("photos").add_argument
    add("--dataset", required=True, type=Path, metavar="DIR", help="Real labelled photos, as generate takes them.")
    add("--types", metavar="A,B", help="The dataset's defect types to use. Default: all.")
    add(
        "--references",
        type=amount,
        metavar="N",
        help="Real defects of each type to train on, or a share. Default: the dataset's training side, or else 1/3.",
    )
    add("--good", type=Path, metavar="PHOTO_OR_FOLDER", help="Good parts. Default: the dataset's.")
    add("--name", metavar="WORD", help=_NAME)
    add("--allowed", type=Path, metavar="MASK_OR_FOLDER", help="Where defects may go: on every photo, or by name.")

    add_settings(parser.add_argument_group("overriding how --dataset is read").add_argument, ReadingOptions())

    add = parser.add_argument_group("comparison").add_argument
    add("--out", type=Path, metavar="DIR", help="The folder for the report. Default: one in output/compare.")
    add_settings(add, ComparisonConfig())
    add("--checkpoint", metavar=CHECKPOINT, help="The model. Without one, only paste is tried.")
    add("--lowvram", action="store_true", help="Use ComfyUI's mode for a small GPU.")
    add("--cpu", action="store_true", help=CPU)
    add_workers(parser)

    add = parser.add_argument_group("settings of every recipe").add_argument
    for name, option in JobSettings().options().items():
        if name not in ("seed", "balance"):
            add_flag(add, option, help_of(option))
