"""The `flawsmith` command, which is a thin layer over the Python API."""

import io
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Sequence

from ..errors import InputError


def parser() -> ArgumentParser:
    # These bring in PyTorch, which takes long enough for a user to press Ctrl-C.
    from . import doctor, evaluating, generating, reviewing

    root = ArgumentParser(prog="flawsmith", description="Make labelled defect images from a few real defects.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, help: str, run: Callable[..., None]) -> ArgumentParser:
        added = commands.add_parser(name, help=help, description=help, argument_default=SUPPRESS)
        added.set_defaults(run=run)
        return added

    for module in (generating, reviewing, evaluating, doctor):
        module.add_commands(command)
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows, a log's encoding cannot hold every name
            stream.reconfigure(errors="backslashreplace")
    try:
        options = vars(parser().parse_args(arguments))
        command = options.pop("run")
        command(**options)
    except (InputError, OSError) as error:
        print(f"flawsmith: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("flawsmith: stopped. Nothing is half-written, and the same command finishes the job.", file=sys.stderr)
        return 130
    return 0
