"""The command that checks a machine."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from .. import api
from ..api.doctor import DOCTOR
from ..doctor.config import DoctorConfig
from ..errors import InputError
from .arguments import CHECKPOINT, CPU, AddCommand, add_settings


def add_commands(command: AddCommand) -> None:
    add = command("doctor", "Check that Flawsmith works on this machine, with your checkpoint.", doctor).add_argument
    add("--checkpoint", metavar=CHECKPOINT, help="A text-to-image model. Default: sd15.")
    add("--out", type=Path, metavar="DIR", help=f"The report goes in DIR/{DOCTOR}. Default: output.")
    add("--cpu", action="store_true", help=CPU)
    add("--lowvram", action="store_true", help="Use ComfyUI's mode for a small GPU.")
    add_settings(add, DoctorConfig())


def doctor(out: Path = Path("output"), **options: Any) -> None:
    diagnosis = api.doctor(out=out, log=partial(print, flush=True), **options)
    # Standard output is the report alone, so that it can be passed on as it is.
    written = f"report.txt and report.png are in {out / DOCTOR}."
    if not diagnosis.passed:
        raise InputError(f"docs/doctor.md says what each failure means. For a bug report, {written}")
    print(written, file=sys.stderr)
