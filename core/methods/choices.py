"""How the command line and the nodes describe the choice of a method and a preset."""

from . import METHODS
from .interface import AUTO, PAPER

METHOD_HELP = " ".join(f"{method.name} {method.summary}." for method in METHODS.values())

PRESET_NAMES = [AUTO, *dict.fromkeys(name for method in METHODS.values() for name in method.presets)]

PRESET_HELP = " ".join(
    [
        f"The settings to start from. {PAPER} is each method's defaults.",
        f"{AUTO} is {PAPER} too, unless the model's loader names a preset that suits it better.",
        *(method.preset_help for method in METHODS.values() if method.preset_help),
    ]
)
