"""Widgets that are derived from settings, so that no node states a default, a range or a help text again."""

from dataclasses import replace
from typing import Any

from comfy_api.latest import io

from ..core.data.writer import Export
from ..core.pipeline.job import JobSettings
from ..core.settings import Option, Settings


def widget(settings: Settings, setting: str, *, optional: bool = False, **changes: Any) -> io.Input:
    """The widget of one setting. `changes` replace fields of its `Option`, such as its `name` on this node."""
    return from_option(replace(settings.options()[setting], **changes), optional=optional)


def all_widgets(settings: Settings) -> list[io.Input]:
    """A widget for each of these settings, in the order of their declaration."""
    return [from_option(option) for option in settings.options().values()]


def optional_widgets(settings: Settings, *names: str) -> list[io.Input]:
    """Widgets that a workflow may leave out. The editor stores values by position, so these come last on a node."""
    return [widget(settings, name, optional=True) for name in names]


def from_option(option: Option, *, optional: bool = False, **more: Any) -> io.Input:
    common = {"default": option.default, "tooltip": option.help, "optional": optional, **more}
    if option.choices:
        return io.Combo.Input(option.name, options=list(option.choices), **common)
    if isinstance(option.default, bool):
        return io.Boolean.Input(option.name, **common)
    if isinstance(option.default, str):
        return io.String.Input(option.name, **common)
    if isinstance(option.default, int):
        return io.Int.Input(option.name, min=option.minimum, max=option.maximum, **common)
    return io.Float.Input(option.name, min=option.minimum, max=option.maximum, step=option.step, **common)


def seed(help: str | None = None, *, changes_itself: bool = True, varies: bool = False) -> io.Input:
    """A seed. One that `changes_itself` has the editor's control for choosing another after each run.

    That control starts on "fixed", so that long work stays cached, unless each run is meant to be one that `varies`.
    """
    option = JobSettings().options()["seed"]
    control = changes_itself and (varies or "fixed")
    return from_option(replace(option, help=help or option.help), control_after_generate=control)


def defect_word(help: str = "A word or two for the defect.") -> io.Input:
    return io.String.Input("defect", default="crack", tooltip=help)


def focus() -> io.Input:
    return widget(JobSettings(), "focus")


def object_word() -> io.Input:
    return widget(JobSettings(), "object")


def check_labels(*, optional: bool = False) -> io.Input:
    return widget(JobSettings(), "check", name="check_labels", optional=optional)


def strength() -> list[io.Input]:
    return optional_widgets(JobSettings(), "min_strength", "max_strength")


def dataset_folder(default: str = "flawsmith/dataset") -> io.Input:
    return io.String.Input("folder", default=default, tooltip="The dataset's folder, within ComfyUI's output folder.")


def export() -> list[io.Input]:
    """The widgets of a node that writes a dataset."""
    return [dataset_folder(), widget(Export(), "format"), widget(Export(), "validation"), object_word()]


class PicksSavedFile(io.ComfyNode):
    """A node whose `name` widget lists saved files."""

    @classmethod
    def validate_inputs(cls, name: str | None, input_types: object) -> bool:
        """Let through a name that is linked or is not in the list. It may be saved in this very run."""
        return True
