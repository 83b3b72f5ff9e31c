"""How Synthesize Defects and Generate Dataset choose a method, and the Settings node that each method gets."""

from dataclasses import replace
from typing import Any, ClassVar

from comfy_api.latest import io

from ..core.comfy.model import Checkpoint
from ..core.errors import InputError
from ..core.methods import DEFAULT_METHOD, METHODS, method_named
from ..core.methods.choices import METHOD_HELP, PRESET_HELP, PRESET_NAMES
from ..core.methods.interface import AUTO, PAPER, Method
from ..core.settings import Option
from . import widgets

SettingsSocket = io.Custom("FLAWSMITH_SETTINGS")

_OPTIONS = {name: option for method in METHODS.values() for name, option in method.defaults().options().items()}

_STEP_COUNTS: dict[str, Option] = {
    "steps": replace(
        _OPTIONS["steps"], default=0, minimum=0, help="The number of sampling steps. 0 takes the preset's number."
    ),
    "ago_steps": replace(
        _OPTIONS["ago_steps"], help=f"{_OPTIONS['ago_steps'].help} It does not add AGO to a preset that has none."
    ),
    "token_steps": _OPTIONS["token_steps"],
}
"""The settings that the one-step nodes show themselves. All others come from a Settings node."""


def method_widget(*, optional: bool = False) -> io.Input:
    return io.Combo.Input(
        "method", options=list(METHODS), default=DEFAULT_METHOD, optional=optional, tooltip=METHOD_HELP
    )


def preset_widget(*, optional: bool = False) -> io.Input:
    return io.Combo.Input("preset", options=PRESET_NAMES, default=AUTO, optional=optional, tooltip=PRESET_HELP)


def step_count_widget(name: str, *, optional: bool = False) -> io.Input:
    return widgets.from_option(_STEP_COUNTS[name], optional=optional)


def settings_input() -> io.Input:
    return SettingsSocket.Input(
        "settings",
        optional=True,
        tooltip="From a method's Settings node, which takes the place of method and preset. "
        "A step count that you change on this node still counts.",
    )


def chosen_method(
    checkpoint: Checkpoint | None,
    *,
    method: str = DEFAULT_METHOD,
    preset: str = AUTO,
    settings: Method[Any] | None = None,
    **step_counts: int,
) -> Method[Any]:
    """The method that a one-step node's inputs describe."""
    if settings is None:
        chosen = method_named(method).preset(preset, checkpoint)
    else:
        _require_no_conflict(settings, method, preset)
        chosen = settings
    present = chosen.config.options()
    changes = {}
    for name, count in step_counts.items():
        # A widget always has a value, so it is taken as a wish only if it was changed and its stage will run.
        stage_runs = name in present and present[name].default > 0
        if stage_runs and count != _STEP_COUNTS[name].default:
            changes[name] = count
    return chosen.changed(**changes)


def _require_no_conflict(settings: Method[Any], method: str, preset: str) -> None:
    node = f"{settings.title} Settings"
    if method not in (DEFAULT_METHOD, settings.name):
        raise InputError(f"method is {method}, but {node} is connected. Choose {settings.name}, or disconnect it.")
    if preset not in (AUTO, PAPER):
        values = settings.preset(preset).config.differences(settings.defaults())
        raise InputError(
            f"preset is {preset}, but {node} states every setting itself. Set preset to {AUTO}. "
            f"To start from {preset}, give that node these values: {values}."
        )


class _SettingsNode(io.ComfyNode):
    """It states every [setting](settings.md) of the method, so what it shows is what runs. Connect Sweep Setting to any
    of its widgets to compare values.
    """

    method: ClassVar[type[Method[Any]]]

    @classmethod
    def define_schema(cls) -> io.Schema:
        title = cls.method.title
        return io.Schema(
            node_id=f"Flawsmith{title}Settings",
            display_name=f"{title} Settings",
            category="Flawsmith",
            description=f"Chooses {title} for Synthesize Defects or Generate Dataset, with all of its settings.",
            inputs=widgets.all_widgets(cls.method.defaults()),
            outputs=[
                SettingsSocket.Output(display_name="settings", tooltip="For Synthesize Defects or Generate Dataset.")
            ],
        )

    @classmethod
    def execute(cls, **values: Any) -> io.NodeOutput:
        return io.NodeOutput(cls.method.preset(PAPER).changed(**values))


SETTINGS_NODES: dict[str, type[io.ComfyNode]] = {
    name: type(f"{method.title}Settings", (_SettingsNode,), {"method": method, "__doc__": _SettingsNode.__doc__})
    for name, method in METHODS.items()
}
"""Each method's Settings node, by the method's name."""
