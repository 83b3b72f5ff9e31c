"""The `flawsmith` command: arguments only."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..dataset.writer import MAX_SAMPLES
from ..errors import InputError
from ..methods.settings import DEFAULT, DRIFT, MAX_AGO_STEPS, MAX_STEPS, MAX_TOKEN_STEPS, MIN_STEPS
from ..synthesis.job import DEFAULT_OBJECT, MAX_SEED, METHODS
from .demo import demo
from .generate import generate


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    try:
        options.pop("command")(**options)
    except (InputError, OSError) as error:
        print(f"flawsmith: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("flawsmith: stopped. The samples in the manifest are whole.", file=sys.stderr)
        return 130
    return 0


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="flawsmith", description="Labelled defect images from one real defect.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("generate", help="make samples from your own photos")
    command.set_defaults(command=generate)
    add = command.add_argument
    add("--defect", required=True, type=Path, metavar="PHOTO", help="a photo of a real defect")
    add("--mask", required=True, type=Path, help="that defect, white on black")
    add("--good", required=True, type=Path, metavar="PHOTO_OR_FOLDER", help="good parts, used in turn by name")
    add("--name", required=True, metavar="WORD", help="a word or two for the defect")
    add("--out", required=True, type=Path, metavar="DIR", help="a folder that holds no dataset yet")
    add("--count", type=_within(1, MAX_SAMPLES), default=8, metavar="N", help="samples to make (%(default)s)")
    add("--seed", type=_within(0, MAX_SEED), default=0, metavar="S", help="the same seed repeats a job (%(default)s)")
    add("--object", dest="thing", default=DEFAULT_OBJECT, metavar="WORD", help="a word for the part (%(default)s)")
    add("--method", choices=METHODS, default=METHODS[0], help="how defects are drawn and labelled (%(default)s)")
    add("--checkpoint", default="sd15", metavar="sd15|sandbox|FILE", help="the model (%(default)s)")
    add(
        "--steps",
        type=_within(MIN_STEPS, MAX_STEPS),
        default=0,
        metavar="N",
        help=f"sampling steps ({DEFAULT.steps} for o2mag, {DRIFT.steps} for driftremover)",
    )
    add(
        "--ago-steps",
        type=_within(0, MAX_AGO_STEPS),
        default=DEFAULT.ago_steps,
        metavar="N",
        help="o2mag's AGO steps (%(default)s)",
    )
    add(
        "--token-steps",
        type=_within(0, MAX_TOKEN_STEPS),
        default=DRIFT.tokens.steps,
        metavar="N",
        help="driftremover's steps for each token (%(default)s)",
    )
    add("--no-focus", dest="focus", action="store_false", help="show the model the whole frame, as the paper does")
    add("--cpu", action="store_true", help="do not use a GPU")

    command = commands.add_parser("demo", help="make 8 samples from the sample photos with the sandbox model")
    command.set_defaults(command=demo)
    command.add_argument("--out", type=Path, default=Path("output/demo"), metavar="DIR", help="(%(default)s)")
    return root


def _within(low: int, high: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)

    return integer
