"""Declaring a setting once, with its default, range and help.

Widgets, command-line flags, the manifest and the reference pages are all derived from these declarations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from .errors import InputError

MAX_SEED = 2**64 - 1
FRACTION_HELP = "It is a fraction of the noise schedule: 0 is pure noise, and 1 is the clean image."


def setting(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    step: float | None = None,
    name: str | None = None,
) -> Any:
    """Declare one setting.

    A number takes a `minimum` and a `maximum`, and `step` is how far one click moves its widget.
    `name` is what flags, widgets and manifests call it, if that is not the attribute's own name.
    """
    hints: dict[str, Any] = {"minimum": minimum, "maximum": maximum, "step": step}
    return Field(default, description=help, ge=minimum, le=maximum, alias=name, json_schema_extra=hints)


def fraction(default: float, help: str, *, name: str | None = None) -> Any:
    """Declare a point on the noise schedule. As a fraction, it holds for any number of sampling steps."""
    return setting(default, f"{help} {FRACTION_HELP}", minimum=0.0, maximum=1.0, step=0.01, name=name)


def group(default: "Settings", *, prefix: str = "", title: str = "", name: str | None = None) -> Any:
    """Declare nested settings. Their flags and widgets start with `prefix`, and their help with `title`."""
    return Field(default, title=title, alias=name, json_schema_extra={"prefix": prefix})


@dataclass(frozen=True)
class Option:
    """One setting as a flag, a widget or a row of the manual shows it. `path` is its keys in a manifest."""

    name: str
    path: tuple[str, ...]
    default: Any
    help: str
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    step: float | None = None

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def shown_default(self) -> str:
        if isinstance(self.default, bool):
            return "on" if self.default else "off"
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)

    @property
    def accepts(self) -> str:
        """The values that it may have, in words that can follow "must be"."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        if isinstance(self.default, bool):
            return "on or off"
        if isinstance(self.default, str):
            return "text"
        if isinstance(self.default, int):
            return f"a whole number from {self.minimum} to {self.maximum}"
        return f"a number from {self.minimum:g} to {self.maximum:g}"


class Settings(BaseModel):
    """A set of validated settings that cannot be changed in place."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, allow_inf_nan=False)

    def options(self) -> dict[str, Option]:
        """Every setting by its public name, nested ones included, with this object's values as the defaults."""
        options = []
        for attribute, field in type(self).model_fields.items():
            key = field.alias or attribute
            value = getattr(self, attribute)
            if isinstance(value, Settings):
                options += [_nested(option, key, field) for option in value.options().values()]
            else:
                options.append(_option(key, value, field))
        return {option.name: option for option in options}

    def changed(self, **values: Any) -> Self:
        """A copy with other values for some options. Use it for users' values, as its errors are written for users."""
        options = self.options()
        record = self.record()
        for name, value in values.items():
            if name not in options:
                raise InputError(f"There is no setting {name!r}. The settings are {', '.join(options)}.")
            *groups, key = options[name].path
            owner = record
            for group_key in groups:
                owner = owner[group_key]
            owner[key] = value
        try:
            return self.model_validate(record)
        except ValidationError as error:
            raise InputError(_explanation(error, options)) from None

    def taking(self, values: Mapping[str, Any]) -> Self:
        """Like `changed`, but it picks its own options out of `values` and leaves the rest."""
        options = self.options()
        return self.changed(**{name: value for name, value in values.items() if name in options})

    def differences(self, other: "Settings") -> str:
        """List the values that differ from those of `other`, for people to read."""
        theirs = other.options()
        different = [option for name, option in self.options().items() if option.default != theirs[name].default]
        return ", ".join(f"{option.name} {option.shown_default}" for option in different)

    def record(self) -> dict[str, Any]:
        """The settings as a manifest stores them."""
        return self.model_dump(by_alias=True)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Read the settings back from a manifest line, which also holds other keys."""
        keys = {field.alias or attribute for attribute, field in cls.model_fields.items()}
        return cls.model_validate({key: value for key, value in record.items() if key in keys})


def _hints(field: FieldInfo) -> dict[str, Any]:
    assert isinstance(field.json_schema_extra, dict), "Declare every field with setting, fraction or group."
    return field.json_schema_extra


def _option(key: str, value: Any, field: FieldInfo) -> Option:
    is_choice = get_origin(field.annotation) is Literal
    choices = get_args(field.annotation) if is_choice else ()
    return Option(key, (key,), value, field.description or "", choices, **_hints(field))


def _nested(option: Option, key: str, field: FieldInfo) -> Option:
    help = f"{field.title}: {option.help}" if field.title else option.help
    return replace(option, name=_hints(field)["prefix"] + option.name, path=(key, *option.path), help=help)


def _explanation(error: ValidationError, options: Mapping[str, Option]) -> str:
    by_path = {option.path: option for option in options.values()}
    sentences = []
    for problem in error.errors():
        if option := by_path.get(problem["loc"]):  # type: ignore[arg-type]
            sentences.append(f"{option.name} must be {option.accepts}, but is {problem['input']!r}.")
        else:
            # A rule about several settings explains itself.
            group_name = "".join(f"{key}: " for key in problem["loc"])
            sentences.append(f"{group_name}{problem['ctx']['error']}")
    return " ".join(sentences)
