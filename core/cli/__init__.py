"""The `flawsmith` command, which is a thin layer over the Python API."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .. import api
from ..data import samples
from ..data.files import numbered
from ..errors import InputError
from .arguments import parser


def generate(**options: Any) -> None:
    summary = api.generate(**options, log=partial(print, flush=True))
    print(f"{summary} Look at {summary.contact_sheet}")


def remake(**options: Any) -> None:
    image, label = api.remake(**options)
    print(f"Made line {options['line']} again as {image}, with its label in {label}")


def evaluate(**options: Any) -> None:
    report = api.evaluate(**options)
    folder = api.report_folder(options["dataset"], options.get("out"))
    _, chart, missed = api.REPORT_FILES
    print(f"{report.text()}\nLook at {folder / chart} and {folder / missed}")


def demo(out: Path) -> None:
    """A second run goes to `demo-2`, and so on, because whatever is in the first folder by now is the user's."""
    folders = (out.parent / name for name in numbered(out.name, "-"))
    generate(
        defect=samples.DEFECT,
        mask=samples.MASK,
        good=samples.GOOD,
        name=samples.NAME,
        object=samples.OBJECT,
        checkpoint="sandbox",
        out=next(folder for folder in folders if not any(folder.glob("*"))),
    )


_COMMANDS: dict[str, Callable[..., None]] = {"generate": generate, "remake": remake, "evaluate": evaluate, "demo": demo}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = vars(parser().parse_args(arguments))
    command = _COMMANDS[options.pop("command")]
    try:
        command(**options)
    except (InputError, OSError) as error:
        print(f"flawsmith: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("flawsmith: stopped. Nothing is half-written, and the same command finishes the job.", file=sys.stderr)
        return 130
    return 0
