"""Checks values that were read from JSON against type annotations."""

import math
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import UserError


def check_entries(entries: Mapping[str, Any], annotations: Mapping[str, Any], prefix: str = "") -> None:
    """Raises `UserError` for the first annotated entry that is missing or has another type."""
    for name, annotation in annotations.items():
        if name not in entries:
            raise UserError(f"{prefix}{name} is missing.")
        if not _has_type(entries[name], annotation):
            raise UserError(f"{prefix}{name} cannot be {entries[name]!r:.60}.")


def _has_type(value: Any, annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(_has_type(value, choice) for choice in arguments)
    if origin in (Sequence, list, tuple):
        return isinstance(value, list | tuple) and all(_has_type(item, arguments[0]) for item in value)
    if origin in (Mapping, dict):
        return isinstance(value, dict) and all(_has_type(item, arguments[1]) for item in value.values())
    if annotation is float:
        return type(value) is int or (type(value) is float and math.isfinite(value))
    if annotation in (bool, int, str, types.NoneType):
        return type(value) is annotation  # not `isinstance`, for which True is an int
    return True
