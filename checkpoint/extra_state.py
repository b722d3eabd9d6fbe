"""`Resume`'s `extra_state`. Its variables and generators are found like all others; this keeps the rest of it."""

import copy
from collections.abc import Mapping
from typing import Any

from ..core.errors import UserError
from . import generators, values
from .attributes import OTHER_PARTS, Attributes
from .state import SavedCallback
from .walk import is_traversable


class ExtraState:
    def __init__(self, things: Mapping[str, Any]) -> None:
        if not isinstance(things, Mapping) or not all(isinstance(name, str) for name in things):
            raise UserError(f"Expected `extra_state` to be a dict from names to things to keep; received {things!r}.")
        for name, thing in things.items():
            if not _is_restorable(thing):
                raise UserError(
                    f"`extra_state[{name!r}]` is a {type(thing).__name__}, which cannot be put back. Pass a variable, "
                    "a layer, an optimizer, a random generator, a list, a dict, or an object of your own, which may "
                    "have `get_state()` and `set_state(state)`."
                )
        self.things = dict(things)
        self._own = {name: thing for name, thing in things.items() if _has_own_state(thing)}
        self._plain = _Holder()
        vars(self._plain).update({name: thing for name, thing in things.items() if name not in self._own})
        self._attributes = Attributes.of(self._plain)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ExtraState":
        """The things are the script's own, so a copy of a `Resume` keeps the very same."""
        return self

    def note_settings(self) -> None:
        self._attributes.note_settings(self._plain)

    def note_changes(self) -> None:
        self._attributes.note_changes(self._plain)

    def capture(self) -> SavedCallback:
        own = {name: values.copy_of(thing.get_state()) for name, thing in self._own.items()}
        return SavedCallback({}, None, [own], self._attributes.capture_all(self._plain))

    def restore(self, saved: SavedCallback) -> None:
        for name in saved.own[0].keys() & self._own.keys():
            self._own[name].set_state(copy.deepcopy(saved.own[0][name]))
        if saved.attributes is not None:
            self._attributes.restore(self._plain, saved.attributes)


class _Holder:
    """Has the things as its attributes."""


def _has_own_state(thing: Any) -> bool:
    return hasattr(thing, "get_state") and hasattr(thing, "set_state") and not generators.is_generator(thing)


def _is_restorable(thing: Any) -> bool:
    if isinstance(thing, (*OTHER_PARTS, *values.CONTAINERS)):
        return not (isinstance(thing, tuple) and values.is_plain(thing))
    is_of_a_backend = values.package_of(thing) in ("tensorflow", "torch") and not values.is_tensor(thing)
    return is_of_a_backend or generators.is_generator(thing) or _has_own_state(thing) or is_traversable(thing)
