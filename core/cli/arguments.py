"""The command line's options. Files are declared here, and every setting's flag is derived from the setting.

An option that is not given is left out of the result, so that the API's default or the preset's value holds.
"""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..api import DEFAULT_CHECKPOINT
from ..data.manifest import SampleRange
from ..data.writer import Export
from ..evaluation.report import EvaluationConfig
from ..methods import DEFAULT_METHOD, METHODS
from ..methods.choices import METHOD_HELP, PRESET_HELP, PRESET_NAMES
from ..methods.interface import AUTO
from ..pipeline.job import JobSettings
from ..settings import Option, Settings

AddArgument = Callable[..., Any]
_CHECKPOINT = "sd15|sandbox|FILE"
_CPU = "Do not use a GPU."


def parser() -> ArgumentParser:
    root = ArgumentParser(prog="flawsmith", description="Make labelled defect images from a few real defects.")
    commands = root.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, help: str) -> ArgumentParser:
        return commands.add_parser(name, help=help, description=help, argument_default=SUPPRESS)

    _add_generate(command("generate", "Make a dataset from your own photos, or finish one."))
    _add_remake(command("remake", "Make one sample of a dataset again, from its manifest line."))
    _add_evaluate(command("evaluate", "Train a detector on a dataset, and score it on real photos."))
    demo = command("demo", "Make 8 samples from the sample photos, with the sandbox model.")
    demo.add_argument("--out", type=Path, default=Path("output/demo"), metavar="DIR", help="Default: %(default)s.")
    return root


def _add_generate(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("photos").add_argument
    add("--dataset", type=Path, metavar="DIR", help="MVTec's layout, or photos with masks or LabelMe files.")
    add("--types", metavar="A,B", help="The dataset's defect types to use. Default: all.")
    add("--references", type=_amount, metavar="N", help="Real defects of each type, or a share: 1/3. Default: all.")
    add("--defect", type=Path, metavar="PHOTO", help="One photo of a real defect, in place of a dataset.")
    add("--mask", type=Path, help="That defect, white on black or as a LabelMe file.")
    add("--good", type=Path, metavar="PHOTO_OR_FOLDER", help="Good parts, used equally often. Default: the dataset's.")
    add("--name", metavar="WORD", help="A word or two for the defect, where no folder or label names it.")
    add("--masks", type=Path, metavar="MASK_OR_FOLDER", help="Your own target masks. They imply --shape masks.")
    add("--allowed", type=Path, metavar="MASK_OR_FOLDER", help="Where defects may go: on every photo, or by name.")

    add = parser.add_argument_group("dataset").add_argument
    add("--out", required=True, type=Path, metavar="DIR", help="A new folder, or one that this job has begun.")
    _add_settings(add, SampleRange())
    _add_settings(add, Export())

    _add_settings(parser.add_argument_group("settings of every method").add_argument, JobSettings())

    add = parser.add_argument_group("method and model").add_argument
    add("--method", choices=METHODS, help=f"{METHOD_HELP} Default: {DEFAULT_METHOD}.")
    add("--preset", choices=PRESET_NAMES, help=f"{PRESET_HELP} Default: {AUTO}.")
    add("--checkpoint", metavar=_CHECKPOINT, help=f"The model. Default: {DEFAULT_CHECKPOINT}.")
    add("--lowvram", action="store_true", help="Use ComfyUI's mode for a small GPU.")
    add("--cpu", action="store_true", help=_CPU)
    _add_method_settings(parser)


def _add_method_settings(parser: ArgumentParser) -> None:
    """Methods share a flag where their settings share a name."""
    by_name: dict[str, dict[str, Option]] = defaultdict(dict)
    for method in METHODS.values():
        for name, option in method.defaults().options().items():
            by_name[name][method.name] = option
    add = parser.add_argument_group("methods' settings", "Each changes one value of the preset.").add_argument
    for by_method in by_name.values():
        help = " ".join(f"[{method}] {_help(option)}" for method, option in by_method.items())
        _add_flag(add, next(iter(by_method.values())), help)


def _add_remake(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR", help="A generated dataset, or its manifest.")
    add("--line", required=True, type=int, metavar="N", help="The sample's line in the manifest, counting from 1.")
    add("--out", required=True, type=Path, metavar="FILE.png", help="The label goes beside it, as FILE_mask.png.")
    add("--checkpoint", metavar=_CHECKPOINT, help="The model, if the manifest's name for it does not find it.")
    add("--cpu", action="store_true", help=_CPU)


def _add_evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR", help="A generated dataset, in any format.")
    add("--real", required=True, type=Path, metavar="DIR", help="Real labelled photos. References are never scored.")
    add("--name", metavar="WORD", help="The type of the real defects that no folder or label names.")
    add("--out", type=Path, metavar="DIR", help="The folder for the report. Default: evaluation, in the dataset.")
    _add_settings(add, EvaluationConfig())
    add("--cpu", action="store_true", help=_CPU)


def _add_settings(add: AddArgument, settings: Settings) -> None:
    for option in settings.options().values():
        _add_flag(add, option, _help(option))


def _add_flag(add: AddArgument, option: Option, help: str) -> None:
    """The flag only parses its value. The settings check its range."""
    help = help.replace("%", "%%")
    if option.choices:
        add(option.flag, choices=option.choices, help=help)
    elif isinstance(option.default, bool):
        add(option.flag, action=BooleanOptionalAction, help=help)
    else:
        kind = type(option.default)
        add(option.flag, type=kind, metavar={int: "N", float: "X", str: "TEXT"}[kind], help=help)


def _help(option: Option) -> str:
    return f"{option.help} Default: {option.shown_default}."


def _amount(text: str) -> Fraction:
    if "/0" in text or Fraction(text) <= 0:
        raise ArgumentTypeError("must be a share or a number above 0")
    return Fraction(text)
