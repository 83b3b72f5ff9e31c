"""The commands that make a dataset."""

from argparse import ArgumentParser
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from ..api import generating
from ..api.common import DEFAULT_CHECKPOINT
from ..data import samples
from ..data.export import Export
from ..data.files import numbered
from ..data.formats.yolo import DESCRIPTION
from ..data.manifest import SampleRange
from ..data.readers.options import ReadingOptions
from ..methods import DEFAULT_METHOD, METHODS
from ..methods.choices import METHOD_HELP, PRESET_HELP, PRESET_NAMES
from ..methods.interface import AUTO
from ..pipeline.job import JobSettings
from ..settings import Option
from .arguments import CHECKPOINT, CPU, AddCommand, add_flag, add_settings, add_workers, amount, help_of


def add_commands(command: AddCommand) -> None:
    generating_parser = command("generate", "Make a dataset from your own photos, or finish one.", generate)
    _add_job(generating_parser, required=True, help="A new folder, or one that this job has begun.")
    previewing = command(
        "preview", "Show what generate would read, and where defects would go. It needs no model.", preview
    )
    _add_job(previewing, help="The pictures go in its subfolder preview. Default: output.")
    add = command("demo", "Make 8 samples from the sample photos, with the sandbox model.", demo).add_argument
    add("--out", type=Path, default=Path("output/demo"), metavar="DIR", help="Default: %(default)s.")


def generate(**options: Any) -> None:
    summary = generating.generate(**options, log=partial(print, flush=True))
    print(f"{summary} Look at {summary.contact_sheet}")
    if (description := summary.folder / DESCRIPTION).exists():
        print(f"To train on it, give yolo train: data={description.resolve()}")


def preview(**options: Any) -> None:
    pictures = generating.preview(**options, log=partial(print, flush=True))
    print(f"Look at {' and '.join(map(str, pictures))}")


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


def _add_job(parser: ArgumentParser, **out: Any) -> None:
    """Declare the options of `generate`. `out` says how the command takes --out."""
    add = parser.add_argument_group("photos").add_argument
    add("--dataset", type=Path, metavar="DIR", help="YOLO, COCO, VOC, MVTec, masks or LabelMe files.")
    add("--types", metavar="A,B", help="The dataset's defect types to use. Default: all.")
    add("--references", type=amount, metavar="N", help="Real defects of each type, or a share: 1/3. Default: all.")
    add("--defect", type=Path, metavar="PHOTO", help="One photo of a real defect, in place of a dataset.")
    add("--mask", type=Path, help="That defect, white on black or as a LabelMe file.")
    add("--good", type=Path, metavar="PHOTO_OR_FOLDER", help="Good parts, used equally often. Default: the dataset's.")
    add("--name", metavar="WORD", help="A word or two for the defect, where no folder or label names it.")
    add("--masks", type=Path, metavar="MASK_OR_FOLDER", help="Your own target masks. They imply --shape masks.")
    add("--allowed", type=Path, metavar="MASK_OR_FOLDER", help="Where defects may go: on every photo, or by name.")

    add_settings(parser.add_argument_group("overriding how --dataset is read").add_argument, ReadingOptions())

    add = parser.add_argument_group("dataset").add_argument
    add("--out", type=Path, metavar="DIR", **out)
    balance = JobSettings().options()["balance"]
    add("--balance", nargs="?", const=True, type=int, metavar="N", help=f"{balance.help} N stands for --count N.")
    add_settings(add, SampleRange())
    add_settings(add, Export())

    add_settings(parser.add_argument_group("settings of every method").add_argument, JobSettings(), but="balance")

    add = parser.add_argument_group("method and model").add_argument
    add("--method", choices=METHODS, help=f"{METHOD_HELP} Default: {DEFAULT_METHOD}.")
    add("--preset", choices=PRESET_NAMES, help=f"{PRESET_HELP} Default: {AUTO}.")
    add("--checkpoint", metavar=CHECKPOINT, help=f"The model. Default: {DEFAULT_CHECKPOINT}.")
    add("--lowvram", action="store_true", help="Use ComfyUI's mode for a small GPU.")
    add("--cpu", action="store_true", help=CPU)
    add_workers(parser)
    _add_method_settings(parser)


def _add_method_settings(parser: ArgumentParser) -> None:
    """Methods share a flag where their settings share a name."""
    by_name: dict[str, dict[str, Option]] = defaultdict(dict)
    for method in METHODS.values():
        for name, option in method.defaults().options().items():
            by_name[name][method.name] = option
    add = parser.add_argument_group("methods' settings", "Each changes one value of the preset.").add_argument
    for by_method in by_name.values():
        help = " ".join(f"[{method}] {help_of(option)}" for method, option in by_method.items())
        add_flag(add, next(iter(by_method.values())), help)
