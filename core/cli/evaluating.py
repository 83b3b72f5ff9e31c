"""The commands that measure whether samples help a detector."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ..api import evaluating
from ..evaluation.report import EvaluationConfig
from .arguments import CPU, AddCommand, add_settings


def add_commands(command: AddCommand) -> None:
    _add_evaluate(command("evaluate", "Train a detector on a dataset, and score it on real photos.", evaluate))


def evaluate(**options: Any) -> None:
    report = evaluating.evaluate(**options)
    folder = evaluating.report_folder(options["dataset"], options.get("out"))
    _, chart, missed = evaluating.REPORT_FILES
    print(f"{report.text()}\nLook at {folder / chart} and {folder / missed}")


def _add_evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR", help="A generated dataset, in any format.")
    add("--real", required=True, type=Path, metavar="DIR", help="Real labelled photos. References are never scored.")
    add("--name", metavar="WORD", help="The type of the real defects that no folder or label names.")
    add("--out", type=Path, metavar="DIR", help="The folder for the report. Default: evaluation, in the dataset.")
    add_settings(add, EvaluationConfig())
    add("--cpu", action="store_true", help=CPU)
