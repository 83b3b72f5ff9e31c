"""Declaring commands and flags. Every setting's flag is derived from the setting.

An option that is not given is left out of the result, so that the API's default or the preset's value holds.
"""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ..settings import Option, Settings

AddArgument = Callable[..., Any]
AddCommand = Callable[[str, str, Callable[..., None]], ArgumentParser]
"""Declares a command, given its name, its help, and the function that is called with its options."""

CHECKPOINT = "sd15|sandbox|FILE"
CPU = "Do not use a GPU. A full-size model needs this on a machine that has none."


def add_settings(add: AddArgument, settings: Settings, but: str = "") -> None:
    """Declare a flag for each setting, `but` the one that the command declares itself."""
    for option in settings.options().values():
        if option.name != but:
            add_flag(add, option, help_of(option))


def add_workers(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("scaling out, with Ray").add_argument
    add("--workers", type=int, metavar="N", help="Make the samples on N workers, with a GPU each if there are any.")
    add("--ray", metavar="ADDRESS", help="Run the workers on this Ray cluster: its head's HOST:PORT, or auto.")


def add_flag(add: AddArgument, option: Option, help: str) -> None:
    """The flag only parses its value. The settings check its range."""
    help = help.replace("%", "%%")
    if option.choices:
        add(option.flag, choices=option.choices, help=help)
    elif isinstance(option.default, bool):
        add(option.flag, action=BooleanOptionalAction, help=help)
    else:
        kind = type(option.default)
        add(option.flag, type=kind, metavar={int: "N", float: "X", str: "TEXT"}[kind], help=help)


def help_of(option: Option) -> str:
    return f"{option.help} Default: {option.shown_default}." if option.shown_default else option.help


def amount(text: str) -> Fraction:
    if "/0" in text or Fraction(text) <= 0:
        raise ArgumentTypeError("must be a share or a number above 0")
    return Fraction(text)
