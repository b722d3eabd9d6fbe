"""Finds what decides an input's batches, besides its position: generators, shuffles, variables and attributes."""

import inspect
import io
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras

from . import generators, values
from .attributes import Attributes
from .backends.base import Backend
from .memory import PerObject
from .state import InputState
from .walk import is_users_own, names_used_by, walk

if TYPE_CHECKING:
    from .backends.tf_data import Pipeline

MAX_ATTRIBUTE_BYTES = 2**25  # an input that changes a larger attribute is read again instead
MAX_VARIABLE_SIZE = 1024  # seeds and counters; larger variables are weights, which reading does not change
_pipelines: PerObject["Pipeline"] = PerObject()


class InputSource:
    """The training or the validation input of a fit.

    Args:
        x: As `fit` was given it.
        beside: For the validation input, the training input, which keeps whatever both draw from.

    Attributes:
        draws_in_python: It holds a generator, or its functions name one of the global ones.
        has_iterators: It refers to one, such as an `itertools.cycle`, which may or may not decide its batches.
        identities: Of the variables and generators that it keeps.
    """

    def __init__(self, backend: Backend, x: Any, beside: "InputSource | None" = None) -> None:
        self._backend = backend
        self._keeps_globals = beside is None
        parts = list(walk({"input": x}, self._is_leaf)) if is_stream(x) else []
        taken = beside.identities if beside else set()
        own = [(path, part) for path, part in parts if self._identity(part) not in taken]
        self._generators = {path: part for path, part in own if generators.is_generator(part)}
        self._variables = {path: part for path, part in own if self._is_small_variable(part)}
        self.identities: set[int] = set(map(self._identity, [*self._generators.values(), *self._variables.values()]))
        self._has_generators = isinstance(x, Iterator) or any(inspect.isgenerator(part) for _, part in parts)
        self.has_iterators = any(isinstance(part, Iterator) and not isinstance(part, io.IOBase) for _, part in parts)
        self._keeps_workers = _is_loader(x) and x.persistent_workers
        has_attributes = isinstance(x, keras.utils.PyDataset) or _is_loader(x)
        self._owner: Any = x if has_attributes and not (beside and beside._owner is x) else None
        if self._owner is not None:
            Attributes.of(x).note_settings(x)
        self.stages = [part for _, part in parts if _is_dataset(part)]
        self.pipeline = _pipeline_of(x, self.stages)
        functions = (part for _, part in parts if inspect.isfunction(part))
        self.draws_in_python = any(generators.is_generator(part) for _, part in parts) or any(
            "random" in names_used_by(function.__code__) for function in functions if is_users_own(function.__globals__)
        )

    def has_hidden_state(self) -> bool:
        """Whether it is known to depend on something that cannot be saved, such as a Python generator's place."""
        if self._has_generators or self._keeps_workers or (self.pipeline and self.pipeline.shuffles is None):
            return True
        owner = self._owner
        return owner is not None and Attributes.of(owner).has_unsaved_changes(owner, MAX_ATTRIBUTE_BYTES)

    def capture(self, with_shuffles: bool = True) -> InputState:
        state = InputState({name: generators.get_state(one) for name, one in self._all_generators().items()})
        if with_shuffles and self.pipeline and self.pipeline.shuffles:
            state.shuffles = [shuffle.count for shuffle in self.pipeline.shuffles]
        if self._variables:
            self._backend.sync_variables()
            rows = self._backend.read(list(self._variables.values()), per_replica=False)
            state.variables = dict(zip(self._variables, rows, strict=True))
        if self._owner is not None:
            state.attributes = Attributes.of(self._owner).capture(self._owner, MAX_ATTRIBUTE_BYTES)
        return state

    def restore(self, state: InputState, with_attributes: bool = True) -> None:
        for name, generator in self._all_generators().items():
            if name in state.generators:
                generators.set_state(generator, state.generators[name])
        if self.pipeline and len(self.pipeline.shuffles or ()) == len(state.shuffles or ()):
            for shuffle, count in zip(self.pipeline.shuffles or (), state.shuffles or (), strict=True):
                shuffle.count = count
        for name in self._variables.keys() & state.variables.keys():
            self._backend.write(self._variables[name], state.variables[name])
        if self._owner is not None and with_attributes:
            Attributes.of(self._owner).restore(self._owner, state.attributes)

    def note_changes(self) -> None:
        if self._owner is not None:
            Attributes.of(self._owner).note_changes(self._owner)

    def _all_generators(self) -> dict[str, Any]:
        return (generators.global_generators() if self._keeps_globals else {}) | self._generators

    def _identity(self, value: Any) -> int:
        return self._backend.identity(value) if self._backend.is_variable(value) else id(value)

    def _is_leaf(self, value: Any) -> bool:
        """A model that the input calls is kept with the training state."""
        is_trained = value is self._backend.model or isinstance(value, keras.callbacks.Callback)
        return is_trained or generators.is_generator(value) or self._backend.is_variable(value)

    def _is_small_variable(self, value: Any) -> bool:
        if not self._backend.is_variable(value) or getattr(value, "trainable", True) or "string" in str(value.dtype):
            return False
        return math.prod(value.shape) <= MAX_VARIABLE_SIZE


def is_stream(x: Any) -> bool:
    """Whether an input gives batches, as opposed to being arrays."""
    return isinstance(x, keras.utils.PyDataset | Iterator) or hasattr(x, "element_spec") or _is_loader(x)


def moved_between(before: InputState, after: InputState) -> set[str]:
    """The names of the generators and variables that differ, and "attributes" if any of those does."""
    moved = {name for name, state in after.generators.items() if state != before.generators.get(name)}
    moved |= {name for name, rows in after.variables.items() if (rows != before.variables[name]).any()}
    if values.digest(before.attributes.changed) != values.digest(after.attributes.changed):
        moved.add("attributes")
    return moved


def _is_loader(value: Any) -> bool:
    return values.inherits_from(value, "torch.utils.data.dataloader")


def _is_dataset(value: Any) -> bool:
    return any(base.__name__ == "DatasetV2" for base in type(value).__mro__)


def _pipeline_of(x: Any, stages: list[Any]) -> "Pipeline | None":
    if not stages:
        return None
    from .backends.tf_data import Pipeline

    return _pipelines.get(x) or _pipelines.set(x, Pipeline(stages))
