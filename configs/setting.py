"""How a setting is declared. Its flag, help text, checks and `config.json` entry all come from that one place."""

import dataclasses
import enum
import math
import os
import types
import typing
from typing import Any

from ..core.errors import UserError, listing

UNSET: Any = object()
TRUTH = dict.fromkeys(("true", "t", "1", "yes"), True) | dict.fromkeys(("false", "f", "0", "no"), False)


class Scope(enum.Enum):
    """How long a setting's value holds."""

    RUN = "the whole run: a rerun may not change it"
    DATA = "as long as the data is where it was; the data's fingerprint is what may not change"
    LAUNCH = "one launch: length, logging, retention and hardware"
    COMMAND = "one command; it is not stored"


@dataclasses.dataclass(frozen=True)
class Setting:
    default: Any
    help: str
    scope: Scope = Scope.RUN
    choices: tuple[str, ...] = ()
    least: float | None = None
    most: float | None = None
    aliases: tuple[str, ...] = ()
    free_in: tuple[str, ...] = ()  # modes that may use another value than the run's

    def read(self, name: str, kind: Any, value: Any) -> Any:
        """Turns a flag's text or a Python value into the declared type, and checks it."""
        if isinstance(kind, types.UnionType):
            if value is None or (kind != str | None and str(value).lower() == "auto"):
                return None
            kind = typing.get_args(kind)[0]
        if typing.get_origin(kind) is tuple:
            item = typing.get_args(kind)[0]
            if not isinstance(value, list | tuple):
                value = [value] if item is str else str(value).lower().replace("x", ",").split(",")
            return tuple(self.read(name, item, one) for one in value)
        try:
            result = _convert(kind, value)
        except (KeyError, TypeError, ValueError):
            wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[kind]
            raise UserError(f"--{name} must be {wanted}; it is {value!r}.") from None
        if self.choices and result not in self.choices:
            raise UserError(f"--{name} cannot be {value!r}. Choose from: {listing(self.choices)}.")
        if self.least is not None and result < self.least:
            raise UserError(f"--{name} must be at least {self.least}; it is {value}.")
        if self.most is not None and result > self.most:
            raise UserError(f"--{name} must be at most {self.most}; it is {value}.")
        return result


def setting(default: Any, help: str, scope: Scope = Scope.RUN, **rules: Any) -> Any:
    """A config's field. It starts unset, so that a value the user gave can be told from a default."""
    return dataclasses.field(default=UNSET, metadata={"setting": Setting(default, help, scope, **rules)})


def show(value: Any) -> str:
    """A value as it would be typed."""
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return "auto" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _convert(kind: type, value: Any) -> Any:
    if kind is bool:
        return TRUTH[str(value).lower()]
    if kind is str:
        return os.fspath(value)
    number = kind(str(value))
    if not math.isfinite(number):
        raise ValueError(value)
    return number
