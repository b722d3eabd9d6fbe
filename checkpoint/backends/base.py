"""What the callbacks need of a backend. The defaults suit one process whose variables have one copy each."""

import abc
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from .. import values

Batches = list[Any]  # what one call of `train_function` trains on: one batch, or `steps_per_execution` of them


@dataclass(frozen=True)
class TracedStep:
    """What the traced training step is known to use.

    Attributes:
        variables: Every variable that it reads or writes.
        random_ops: Its operations that keep a random state out of anyone's reach.
        other_state: Its operations that write to something that is no variable, such as a hash table.
    """

    variables: list[Any] = field(default_factory=list)
    random_ops: list[str] = field(default_factory=list)
    other_state: list[str] = field(default_factory=list)


class Backend(abc.ABC):
    """A model's backend. A variable is a `keras.Variable` or one of the backend's own."""

    reads_in_background = False  # whether threads read the input ahead of the training step
    traces = True  # whether the first call of the step fixes some values and kernels for the later ones
    draws_at_each_pass = False  # whether beginning the input draws from the generator that dropout uses

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.num_replicas = 1
        self.is_chief = True  # whether this is the process that writes
        self.has_peers = False  # whether other processes train the same model

    @abc.abstractmethod
    def version(self) -> str: ...

    @abc.abstractmethod
    def accelerators(self) -> list[str]:
        """A description of each GPU or TPU in use."""

    @abc.abstractmethod
    def is_deterministic(self) -> bool:
        """Whether the same step on the same state is promised to give the same bits."""

    @abc.abstractmethod
    def build(self, batches: Batches, iterator: Any) -> None:
        """Takes a real step outside `fit`, which traces it and creates every variable that is made on first use."""

    def exit_barrier(self) -> None:
        """Returns once every worker has called it, or has gone."""
        self.all_gather(0)

    def all_gather(self, value: int) -> list[int]:
        """What each replica's process holds for a number. Every worker must call it."""
        return [value]

    def is_variable(self, value: Any) -> bool:
        return isinstance(value, keras.Variable)

    def identity(self, variable: Any) -> int:
        """The same for a Keras variable and for the backend's variable inside it."""
        return id(variable.value if isinstance(variable, keras.Variable) else variable)

    def sync_variables(self) -> None:  # noqa: B027
        """Call it before reading or assigning variables during an epoch."""

    def peek(self, variable: keras.Variable) -> np.ndarray:
        """One variable's value at any time. It is cheap enough for every step."""
        return keras.ops.convert_to_numpy(variable)

    def peek_all(self, variables: Sequence[keras.Variable]) -> list[np.ndarray]:
        """Like `peek`, for variables that may be sums over the replicas, as a metric's are. All workers call it."""
        return [self.peek(variable) for variable in variables]

    def read(self, variables: Sequence[Any], per_replica: bool = True) -> list[np.ndarray]:
        """A copy of each variable, with a first axis of one row, or of a row for each replica where they differ."""
        return [np.array(keras.ops.convert_to_numpy(variable))[None] for variable in variables]

    def write(self, variable: Any, rows: np.ndarray) -> None:
        variable.assign(rows[0])

    def take_batches(self, iterator: Any) -> Batches:
        """Reads what one call of the step function would. At the input's end it raises `StopIteration` too."""
        batches = list(itertools.islice(iterator, self.model.steps_per_execution))
        if not batches:
            raise StopIteration
        return batches

    def step_input(self, batches: Batches, iterator: Any) -> Any:
        """The batches that were taken from `iterator`, in the form that the step function takes in its place."""
        return iter(batches)

    def skipped_step(self, logs: dict[str, Any], *arguments: Any) -> Any:
        """What the step function would return for these arguments if it changed nothing."""
        return logs

    def digest(self, batches: Batches) -> str:
        digest = hashlib.sha256()
        for content in self._contents(batches):
            digest.update(content)
        return digest.hexdigest()[:16]

    def _contents(self, batches: Batches) -> Iterable[bytes]:
        arrays = (keras.ops.convert_to_numpy(tensor) for tensor in keras.tree.flatten(batches) if tensor is not None)
        return (repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes() for array in arrays)

    def arrays_of(self, batch: Any) -> list[np.ndarray]:
        return [values.to_array(tensor) for tensor in keras.tree.flatten(batch) if values.is_plain(tensor)]

    def keep_random_state(self) -> None:  # noqa: B027
        """Call it before a fit's first step, for the steps to draw from a state that `random_state` can give out."""

    def random_state(self) -> dict[str, Any]:
        return {}

    def set_random_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass

    def traced_step(self) -> TracedStep:
        return TracedStep()

    def serialized_graph(self) -> bytes | None:
        """The training step's `GraphDef`, for TensorBoard."""
        return None

    def end_without_training(self) -> None:  # noqa: B027
        """Leaves the model in the mode in which an epoch would have."""


def describe_devices(accelerators: Sequence[str]) -> str:
    return f"Devices: CPU, {', '.join(accelerators) or 'no GPU'}"
