"""The `flawsmith` command."""

import sys
from collections.abc import Sequence

from ..errors import InputError
from .arguments import parse


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    try:
        options.command(options)
    except (InputError, OSError) as error:
        print(f"flawsmith: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("flawsmith: stopped. Nothing is half-written, and the same command finishes the job.", file=sys.stderr)
        return 130
    return 0
