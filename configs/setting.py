"""How a setting is declared. Its flag, help text, checks and `config.json` entry all come from that one place."""

import dataclasses
import enum
import math
import os
import types
import typing
from typing import Any

from ..core.errors import UserError, listing
from . import duration

UNSET: Any = object()
BOOLEAN_WORDS = dict.fromkeys(("true", "t", "1", "yes"), True) | dict.fromkeys(("false", "f", "0", "no"), False)
TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Scope(enum.Enum):
    """How long a setting's value holds. A launch is one start of the program; a run may take many."""

    RUN = "the whole run: a later launch may not change it"
    DATA = "as long as the data is where it was; the data's fingerprint is what may not change"
    UNTIL_CHANGED = "until a later launch gives another value"
    LAUNCH = "one launch, and later ones that name only the run: length, logging, retention and hardware"
    DESTINATION = "one launch; a run may be someone else's, so it never chooses a folder to write to"
    COMMAND = "one command; it is not stored"


@dataclasses.dataclass(frozen=True)
class Setting:
    """What is declared about a setting, beside its name and type.

    Attributes:
        is_duration: It is kept as seconds, and may be given as `90m` and the like.
        aliases: Other names of its flag.
        free_in: The modes that may use another value than the run's.
    """

    default: Any
    help: str
    scope: Scope = Scope.RUN
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    is_duration: bool = False
    aliases: tuple[str, ...] = ()
    free_in: tuple[str, ...] = ()

    def read(self, name: str, annotation: Any, value: Any) -> Any:
        """Turns a flag's text or a Python value into the declared type, and checks it."""
        if isinstance(annotation, types.UnionType):  # `X | None`
            annotation = typing.get_args(annotation)[0]
            if value is None or (annotation is not str and str(value).lower() == "auto"):
                return None
        if typing.get_origin(annotation) is tuple:
            item_type = typing.get_args(annotation)[0]
            if not isinstance(value, list | tuple):
                value = [value] if item_type is str else str(value).lower().replace("x", ",").split(",")
            return tuple(self.read(name, item_type, item) for item in value)
        try:
            result = _convert(annotation, duration.to_seconds(value) if self.is_duration else value)
        except (KeyError, TypeError, ValueError, OverflowError):
            expected = duration.FORMS if self.is_duration else TYPE_NAMES[annotation]
            raise UserError(f"--{name} must be {expected}; it is {value!r}.") from None
        if self.choices and result not in self.choices:
            raise UserError(f"--{name} cannot be {value!r}. Choose from: {listing(self.choices)}.")
        if self.minimum is not None and result < self.minimum:
            raise UserError(f"--{name} must be at least {self.minimum}; it is {value}.")
        if self.maximum is not None and result > self.maximum:
            raise UserError(f"--{name} must be at most {self.maximum}; it is {value}.")
        return result


def setting(default: Any, help: str, scope: Scope = Scope.RUN, **rules: Any) -> Any:
    """A config's field. It starts unset, so that a value the user gave can be told from a default."""
    return dataclasses.field(default=UNSET, metadata={"setting": Setting(default, help, scope, **rules)})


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
