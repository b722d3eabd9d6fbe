"""Keeps the plain attributes of a user's object. What training changes is state, and the rest are settings."""

import collections
import contextlib
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

from . import generators, values
from .keras_internals import attributes_of_keras
from .memory import PerObject
from .state import AttributePath, SavedAttributes
from .walk import MAX_ITEMS, attributes_of, is_traversable

MAX_DEPTH = 6
MAX_COPIED_BYTES = 2**25  # a larger attribute is not copied just in case a cell is run again on the same object
# An object's attributes end where another part of the training begins.
OTHER_PARTS = (keras.Layer, keras.Optimizer, keras.Metric, keras.Variable, keras.callbacks.Callback)
MISSING: Any = object()


@dataclass(frozen=True)
class _Original:
    digest: str
    packed: Any  # or MISSING, where it is too large or not plain


class Attributes:
    """What is known of one object's attributes. It outlives a `fit`, since a notebook may use the object again."""

    _known: "PerObject[Attributes]" = PerObject()

    def __init__(self) -> None:
        self._originals: dict[AttributePath, _Original] = {}  # as the user set them
        self._at_start: dict[AttributePath, str] = {}  # the digests when training began
        self._changed: set[AttributePath] = set()  # by training, in any fit
        self._homes: PerObject[AttributePath] = PerObject()  # where each helper object was first seen

    @classmethod
    def of(cls, owner: Any) -> "Attributes":
        return cls._known.get(owner) or cls._known.set(owner, cls())

    def note_settings(self, owner: Any) -> None:
        """Call it before a fit touches the object. What the user has edited since the last fit is a new setting."""
        originals = {path: original for path, original in self._originals.items() if path in self._changed}
        for path, value in self._leaves(owner):
            if path not in self._changed:
                is_copied = values.is_plain(value) and values.size_of(value) <= MAX_COPIED_BYTES
                originals[path] = _Original(values.digest(value), values.pack(value) if is_copied else MISSING)
        self._originals = originals
        self._at_start = {path: original.digest for path, original in originals.items()}

    def note_start(self, owner: Any) -> None:
        """Call it after `on_train_begin`."""
        self._at_start = {path: values.digest(value) for path, value in self._leaves(owner)}

    def note_changes(self, owner: Any) -> dict[AttributePath, Any]:
        """Returns the object's attributes."""
        leaves = dict(self._leaves(owner))
        for path, value in leaves.items():
            if path not in self._changed and self._at_start.get(path) != values.digest(value):
                self._changed.add(path)
        return leaves

    def capture(self, owner: Any, max_bytes: float = math.inf, more_settings: Any = None) -> SavedAttributes:
        saved = SavedAttributes()
        for path, value in self.note_changes(owner).items():
            if (path in self._changed or self._is_initialized(path)) and _can_keep(value, max_bytes):
                with contextlib.suppress(TypeError):  # a long list may hold something odd between the sampled items
                    (saved.changed if path in self._changed else saved.initialized)[path] = values.pack(value)
        saved.settings = self._digest_of_settings(saved, more_settings)
        return saved

    def capture_all(self, owner: Any) -> SavedAttributes:
        """Takes the contents of the owner's own containers for state, whether or not training has changed them."""
        self._changed |= {path for path, _ in self._leaves(owner) if len(path) == 1}
        return self.capture(owner)

    def has_unsaved_changes(self, owner: Any, max_bytes: float) -> bool:
        """Whether training has changed something that `capture` leaves out. Filling in a None is no such change."""
        return any(
            path in self._changed and not _can_keep(value, max_bytes) and self._originals[path].packed is not None
            for path, value in self.note_changes(owner).items()
            if path in self._originals
        )

    def restore(self, owner: Any, saved: SavedAttributes, more_settings: Any = None) -> None:
        same_settings = saved.settings == self._digest_of_settings(saved, more_settings)
        leaves = self.note_changes(owner)
        for path in self._changed - saved.changed.keys() - saved.initialized.keys():  # changed after the checkpoint
            if path not in self._originals and values.is_plain(leaves.get(path, MISSING)):
                _assign(owner, path, MISSING)
            elif path in self._originals and self._originals[path].packed is not MISSING:
                _assign(owner, path, values.unpack(self._originals[path].packed))
        for path, packed in ((saved.initialized if same_settings else {}) | saved.changed).items():
            value = values.unpack(packed)
            _assign(owner, path, value)
            self._at_start[path] = values.digest(value)
        self._changed |= saved.changed.keys()

    def _leaves(self, owner: Any) -> Iterator[tuple[AttributePath, Any]]:
        """The values within an object and its helper objects, down to those that are plain or cannot be entered."""
        queue: collections.deque[tuple[AttributePath, Any]] = collections.deque([((), owner)])
        while queue:
            path, value = queue.popleft()
            if path and (generators.is_generator(value) or isinstance(value, OTHER_PARTS)):
                continue
            members = _members(value, path, owner)
            # An attribute that points now at one helper and now at another must not mix up their states.
            if path and members and (self._homes.get(value) or self._homes.set(value, path)) != path:
                members = {}
            if path and (not members or isinstance(value, list)):  # the order of a list's objects is state too
                yield path, value
            queue.extend(((*path, key), member) for key, member in members.items() if isinstance(key, str | int))

    def _is_initialized(self, path: AttributePath) -> bool:
        return path not in self._originals or self._originals[path].digest != self._at_start.get(path)

    def _digest_of_settings(self, saved: SavedAttributes, more_settings: Any) -> str:
        settings = [
            (path, original.digest)
            for path, original in self._originals.items()
            if original.packed is not MISSING and path not in saved.changed and path not in saved.initialized
        ]
        return values.digest([settings, more_settings])


def _can_keep(value: Any, max_bytes: float) -> bool:
    return values.is_plain(value) and values.size_of(value) <= max_bytes


def _members(value: Any, path: AttributePath, owner: Any) -> dict[Any, Any]:
    """What to look at within a value. Nothing, for one that is kept or compared as a whole."""
    if path and (values.is_plain(value) or len(path) > MAX_DEPTH or isinstance(value, enum.Enum)):
        return {}
    if isinstance(value, dict | list):
        return dict(value.items() if isinstance(value, dict) else enumerate(value)) if len(value) <= MAX_ITEMS else {}
    is_input = isinstance(value, keras.utils.PyDataset) or type(value).__name__ == "DataLoader"
    if is_input and isinstance(owner, keras.callbacks.Callback):
        return {}
    if path and (not is_traversable(value) or values.package_of(value) == "tensorflow"):
        return {}
    of_keras = attributes_of_keras(value.__class__)
    return {name: member for name, member in attributes_of(value).items() if name not in of_keras}


def _assign(owner: Any, path: AttributePath, value: Any) -> None:
    """Sets a value, or for MISSING deletes it. Where the way to it is gone, it does nothing."""
    *way, key = path
    for step in way:
        owner = _child(owner, step)
    if owner is MISSING or values.refill(_child(owner, key), value):
        return
    with contextlib.suppress(LookupError, AttributeError):
        if isinstance(owner, dict | list) and value is MISSING:
            del owner[key]  # type: ignore[arg-type]
        elif isinstance(owner, dict | list):
            owner[key] = value  # type: ignore[index]
        elif value is MISSING:
            object.__delattr__(owner, str(key))
        else:
            object.__setattr__(owner, str(key), value)


def _child(owner: Any, key: str | int) -> Any:
    if isinstance(owner, dict):
        return owner.get(key, MISSING)
    if isinstance(owner, list):
        return owner[key] if isinstance(key, int) and key < len(owner) else MISSING
    return MISSING if owner is MISSING else attributes_of(owner).get(str(key), MISSING)
