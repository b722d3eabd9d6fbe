"""The TensorFlow backend, on one device or under a `tf.distribute` strategy."""

import contextlib
import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import replicas
from .base import Backend, Batches, TracedStep
from .tf_graphs import nodes_of, stateful_random_ops

WRITES_OTHER_STATE = re.compile(r"LookupTable(Insert|Remove).*|Queue(Enqueue|Dequeue).*|IteratorGetNext.*")


class TensorFlowBackend(Backend):
    reads_in_background = True

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._strategy = model.distribute_strategy
        self.num_replicas = self._strategy.num_replicas_in_sync
        self.is_chief = replicas.is_chief(self._strategy)
        self.has_peers = replicas.has_peers(self._strategy)
        self._examined: Any = None
        self._traced_step = TracedStep()

    def version(self) -> str:
        return tf.__version__

    def accelerators(self) -> list[str]:
        return visible_gpus()

    def is_deterministic(self) -> bool:
        from tensorflow.python.framework.config import is_op_determinism_enabled

        return not visible_gpus() or is_op_determinism_enabled()

    def build(self, batches: Batches, iterator: Any) -> None:
        self.model.train_function(self.step_input(batches, iterator))

    def wait_before_leaving(self) -> None:
        # The first worker to have heard from all others leaves, perhaps before they have fetched its own answer.
        with contextlib.suppress(tf.errors.OpError):
            super().wait_before_leaving()

    def of_each_replica(self, value: int) -> list[int]:
        return replicas.of_each_replica(self._strategy, value)

    def is_variable(self, value: Any) -> bool:
        return isinstance(value, keras.Variable | tf.Variable)

    def identity(self, variable: Any) -> int:
        return id(replicas.container_of(variable))

    def peek_all(self, variables: Sequence[keras.Variable]) -> list[np.ndarray]:
        if self.num_replicas == 1:
            return super().peek_all(variables)
        return replicas.combined_values(self._strategy, variables)

    def read(self, variables: Sequence[Any], per_replica: bool = True) -> list[np.ndarray]:
        return replicas.read_variables(self._strategy, variables, per_replica)

    def write(self, variable: Any, rows: np.ndarray) -> None:
        replicas.write_variable(self._strategy, variable, rows)

    def take_batches(self, iterator: Any) -> Batches:
        if isinstance(iterator, _BatchIterator):
            return super().take_batches(iterator)
        batches: Batches = []
        while len(batches) < self.model.steps_per_execution and (batch := iterator.get_next_as_optional()).has_value():
            batches.append(batch.get_value())
        if not batches:
            raise StopIteration
        return batches

    def step_input(self, batches: Batches, iterator: Any) -> Any:
        if self.model.steps_per_execution > 1 and isinstance(iterator, tf.data.Iterator):
            # Only a real iterator runs the same loop of steps as the other calls do.
            return iter(tf.data.Dataset.from_generator(lambda: batches, output_signature=iterator.element_spec))
        return _BatchIterator(batches, iterator.element_spec)

    def _contents(self, batches: Batches) -> Iterable[bytes]:
        for tensor in tf.nest.flatten(batches, expand_composites=True):
            if tensor is not None and tensor.dtype != tf.variant:
                yield tf.io.serialize_tensor(tensor).numpy()

    def traced_step(self) -> TracedStep:
        trace = self._first_trace()
        if trace is not None and trace is not self._examined:
            nodes = nodes_of(trace.graph)
            other_state = sorted({node.op for node in nodes if WRITES_OTHER_STATE.fullmatch(node.op)})
            self._examined = trace
            self._traced_step = TracedStep(_in_order_of_capture(trace), stateful_random_ops(nodes), other_state)
        return self._traced_step

    def serialized_graph(self) -> bytes | None:
        trace = self._first_trace()
        return None if trace is None else trace.graph.as_graph_def().SerializeToString()

    def _first_trace(self) -> Any:
        """The step's concrete function. There is none before the first step, or where it runs eagerly."""
        function = self.model.train_function
        if not inspect.isfunction(function):
            return None
        step = inspect.getclosurevars(function).nonlocals.get("one_step_on_data")
        while step is not None and not hasattr(step, "_list_all_concrete_functions"):
            step = getattr(step, "__wrapped__", None)
        traces = [] if step is None else step._list_all_concrete_functions()
        return traces[0] if traces else None


class _BatchIterator:
    """Gives out batches that were taken from a `tf.data` iterator, and states the same `element_spec`."""

    def __init__(self, batches: Batches, element_spec: Any) -> None:
        self._batches = iter(batches)
        self.element_spec = element_spec

    def __iter__(self) -> "_BatchIterator":
        return self

    def __next__(self) -> Any:
        return next(self._batches)


def _in_order_of_capture(trace: Any) -> list[tf.Variable]:
    """A trace lists its variables in an order that differs between processes, and its captured handles in one."""
    places = {id(handle): place for place, handle in enumerate(trace.captured_inputs)}

    def place_of(variable: tf.Variable) -> tuple[int, str]:
        copies = variable.values if isinstance(variable, tf.distribute.DistributedValues) else [variable]
        return min(places.get(id(copy.handle), len(places)) for copy in copies), variable.name

    return sorted(trace.variables, key=place_of)


def visible_gpus() -> list[str]:
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    return [f"GPU:{number} ({gpu.get('device_name', 'unnamed')})" for number, gpu in enumerate(details)]


BACKEND = TensorFlowBackend
