"""Keeps something about an object from one `fit` to the next, for as long as that object lives."""

import weakref
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerObject(Generic[T]):
    """A `WeakKeyDictionary` that goes by identity, since a user's objects need not be hashable."""

    def __init__(self) -> None:
        self._values: dict[int, T] = {}

    def get(self, owner: Any) -> T | None:
        return self._values.get(id(owner))

    def set(self, owner: Any, value: T) -> T:
        """The value must not refer to its owner. An owner that takes no weak references is not remembered."""
        if id(owner) not in self._values:
            try:
                weakref.finalize(owner, self._values.pop, id(owner), None)
            except TypeError:
                return value
        self._values[id(owner)] = value
        return value

    def pop(self, owner: Any) -> T | None:
        return self._values.pop(id(owner), None)
