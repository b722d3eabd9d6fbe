"""How a setting is declared. Its flag, help text, checks and `config.json` entry all come from that one place.

A `setting` is part of the recipe: the run stores it, and every later command takes it from there. An `option` holds
for one launch.
"""

import dataclasses
import inspect
import math
import os
import types
import typing
from typing import Any, ClassVar

from ..core.errors import UserError, listing
from . import duration

Values = dict[str, Any]  # by the settings' names
EVERY_MODE = ("train", "eval", "predict", "audit", "export")
BOOLEAN_WORDS = dict.fromkeys(("true", "t", "1", "yes"), True) | dict.fromkeys(("false", "f", "0", "no"), False)
TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Setting:
    """A declaration. Its class gives it the `name` and the `annotation`.

    Attributes:
        free_in: The modes that may use another value than the run's recipe has.
        is_duration: It is kept as seconds, and may be given as `90m` and the like.
        aliases: Other names of its flag.
    """

    default: Any
    help: str
    is_recipe: bool = True
    is_stored: bool = True
    locates_data: bool = False
    free_in: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    is_duration: bool = False
    aliases: tuple[str, ...] = ()
    name: str = ""
    annotation: Any = None

    def read(self, value: Any) -> Any:
        """Turns a flag's text or a Python value into the declared type, and checks it."""
        kind = self.annotation
        if types.NoneType in typing.get_args(kind):  # `X | None`
            kind = typing.get_args(kind)[0]
            if value is None or (kind is not str and str(value).lower() == "auto"):
                return None
        if typing.get_origin(kind) is not tuple:
            return self._read_one(kind, value)
        kind = typing.get_args(kind)[0]
        if not isinstance(value, list | tuple):
            value = [value] if kind is str else str(value).lower().replace("x", ",").split(",")
        return tuple(self._read_one(kind, item) for item in value)

    def _read_one(self, kind: type, value: Any) -> Any:
        name = self.name
        if kind not in TYPE_NAMES:
            raise UserError(f"The setting {name} must be declared as bool, int, float or str, or a tuple of one.")
        try:
            result = _convert(kind, duration.to_seconds(value) if self.is_duration else value)
        except (KeyError, TypeError, ValueError, OverflowError):
            expected = duration.FORMS if self.is_duration else TYPE_NAMES[kind]
            raise UserError(f"--{name} must be {expected}; it is {value!r}.") from None
        if self.choices and result not in self.choices:
            raise UserError(f"--{name} cannot be {value!r}. Choose from: {listing(self.choices)}.")
        if self.minimum is not None and result < self.minimum:
            raise UserError(f"--{name} must be at least {self.minimum}; it is {value}.")
        if self.maximum is not None and result > self.maximum:
            raise UserError(f"--{name} must be at most {self.maximum}; it is {value}.")
        return result


def setting(default: Any, help: str, **rules: Any) -> Any:
    """Part of the recipe. Once the run has begun it cannot change, except in the modes of `free_in`."""
    return Setting(default, help, **rules)


def data_setting(default: Any, help: str, **rules: Any) -> Any:
    """Where the data is, or how it is laid out. That may change, since the run knows its data by a fingerprint."""
    return Setting(default, help, locates_data=True, free_in=EVERY_MODE, **rules)


def option(default: Any, help: str, **rules: Any) -> Any:
    return Setting(default, help, is_recipe=False, is_stored=False, **rules)


def training_option(default: Any, help: str, **rules: Any) -> Any:
    """An option that the run notes, so that `--run_dir` alone repeats the last launch."""
    return Setting(default, help, is_recipe=False, **rules)


@typing.dataclass_transform(kw_only_default=True)
@dataclasses.dataclass(init=False, eq=False, repr=False)
class Settings:
    """Its attributes are the settings that its class declares, and they cannot be assigned to.

    Its one field as a dataclass is `given`, so `dataclasses.replace` keeps those values and fills in the rest anew.
    """

    given: Values = dataclasses.field(default_factory=dict)

    def __init__(self, given: Values | None = None, **values: Any) -> None:
        values = (given or {}) | values
        declared = self.settings()
        if unknown := values.keys() - declared.keys():
            raise TypeError(f"{type(self).__name__} has no setting {listing(sorted(unknown))}.")
        self._fill(given=self.read_values(values))
        self._fill(**{name: one.default for name, one in declared.items()} | self.given)
        self._resolve()

    def _resolve(self) -> None:
        """Fills in what follows from the given values, and checks them together."""

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"A config cannot change. Use dataclasses.replace(config, {name}=...).")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self.settings())})"

    def _fill(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        """A plain value in a class is a new default, or with an annotation a setting that has no help."""
        found: dict[str, Setting] = {}
        for owner in reversed(cls.__mro__[: cls.__mro__.index(Settings)]):
            annotations = inspect.get_annotations(owner, eval_str=True)
            for name, value in vars(owner).items():
                annotation = annotations.get(name)
                if isinstance(value, Setting):
                    found[name] = dataclasses.replace(value, name=name, annotation=annotation)
                elif name in found:
                    found[name] = dataclasses.replace(found[name], default=value)
                elif annotation and ClassVar not in (annotation, typing.get_origin(annotation)):
                    found[name] = Setting(value, "", name=name, annotation=annotation)
        return found

    @classmethod
    def read_values(cls, values: Values) -> Values:
        """Turns flags' text or Python values into the settings' types, and checks each by itself."""
        return {name: one.read(values[name]) for name, one in cls.settings().items() if name in values}


def show(value: Any) -> str:
    """A value as it would be typed after its flag."""
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "auto" if value is None else str(value)


def _convert(annotation: type, value: Any) -> Any:
    if annotation is bool:
        return BOOLEAN_WORDS[str(value).lower()]
    if annotation is str:
        if b"\0" in os.fsencode(value):  # neither a path nor a command line can hold it
            raise ValueError(value)
        return os.fspath(value)
    number = annotation(str(value))
    if not math.isfinite(number):
        raise ValueError(value)
    return number
