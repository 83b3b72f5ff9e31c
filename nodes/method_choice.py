"""How Synthesize Defects and Generate Dataset choose a method, and the Settings node that each method gets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from comfy_api.latest import io

from ..core.comfy.checkpoints import inpainting_caution
from ..core.comfy.model import Checkpoint
from ..core.errors import InputError
from ..core.methods import DEFAULT_METHOD, METHODS, method_named
from ..core.methods.choices import METHOD_HELP, PRESET_HELP, PRESET_NAMES
from ..core.methods.interface import AUTO, PAPER, Method, ModelKind
from ..core.settings import Option
from . import sockets, widgets

SettingsSocket = io.Custom("FLAWSMITH_SETTINGS")

_OPTIONS = {name: option for method in METHODS.values() for name, option in method.defaults().options().items()}

_STEP_COUNTS: dict[str, Option] = {
    "steps": replace(
        _OPTIONS["steps"], default=0, minimum=0, help="The number of sampling steps. 0 takes the preset's number."
    ),
    "ago_steps": replace(
        _OPTIONS["ago_steps"],
        help=f"{_OPTIONS['ago_steps'].help} Left at {_OPTIONS['ago_steps'].default}, it takes the preset's number, "
        "which may be 0.",
    ),
    "token_steps": replace(
        _OPTIONS["token_steps"],
        help=f"{_OPTIONS['token_steps'].help} Left at {_OPTIONS['token_steps'].default}, it takes the preset's number.",
    ),
}
"""The settings that the one-step nodes show themselves. All others come from a Settings node."""


class ChoosesMethod(io.ComfyNode):
    """A node with `checkpoint_inputs`, which asks for them only if its method uses a model."""

    @classmethod
    def check_lazy_status(
        cls, method: str = DEFAULT_METHOD, settings: Method[Any] | None = None, **inputs: object
    ) -> list[str]:
        if (settings or method_named(method)).model is ModelKind.NONE:
            return []
        return [name for name in Checkpoint._fields if name in inputs]


def checkpoint_inputs() -> list[io.Input]:
    return sockets.checkpoint_inputs(lazy=True)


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
    return chosen.changed(**{name: count for name, count in _wishes(step_counts).items() if name in present})


def described(chosen: Method[Any], checkpoint: Checkpoint | None, **choice: Any) -> str:
    """Say which step counts a method runs with, and which of the changed ones in `choice` it has no use for.

    It also says so if the method wants another kind of model than the one connected.
    """
    present = chosen.config.options()
    counts = ", ".join(f"{name} {present[name].default}" for name in _STEP_COUNTS if name in present)
    text = f"Drawn by {chosen.title}, with {counts}." if counts else f"Drawn by {chosen.title}."
    if checkpoint and chosen.model is ModelKind.INPAINTING:
        text = f"{text} {inpainting_caution(checkpoint)}".strip()
    idle = [name for name in _wishes(choice) if name not in present]
    return f"{text} It has no use for {' or '.join(idle)}." if idle else text


def _wishes(inputs: Mapping[str, Any]) -> dict[str, int]:
    """A widget always has a value, so a step count is taken as a wish only if it was changed."""
    return {name: inputs[name] for name, one in _STEP_COUNTS.items() if inputs.get(name, one.default) != one.default}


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
