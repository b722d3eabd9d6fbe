"""The TensorFlow backend, on one device or under a `tf.distribute` strategy."""

import contextlib
import functools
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
from .tf_random import RandomDraws, Shapes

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
        self._draws: dict[str, RandomDraws] = {}  # of the "train" and the "test" step

    def version(self) -> str:
        return tf.__version__

    def accelerators(self) -> list[str]:
        return visible_gpus()

    def is_deterministic(self) -> bool:
        from tensorflow.python.framework.config import is_op_determinism_enabled

        return not visible_gpus() or is_op_determinism_enabled()

    def build(self, batches: Batches, iterator: Any) -> None:
        self.model.train_function(self.step_input(batches, iterator))

    def exit_barrier(self) -> None:
        # The first worker to have heard from all others leaves, perhaps before they have fetched its own answer.
        with contextlib.suppress(tf.errors.OpError):
            super().exit_barrier()

    def all_gather(self, value: int) -> list[int]:
        return replicas.all_gather(self._strategy, value)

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

    def arrays_of(self, batch: Any) -> list[np.ndarray]:
        tensors = (tensor for tensor in tf.nest.flatten(batch, expand_composites=True) if tensor is not None)
        return [np.asarray(tensor) for tensor in tensors if tensor.dtype != tf.variant]

    def keep_random_state(self) -> None:
        if self.model.run_eagerly or self.num_replicas > 1:
            return
        for mode in ("train", "test"):
            function = getattr(self.model, f"{mode}_function")
            draws = getattr(function, "random_draws", None)
            traces = _traces_of(function)
            if draws is None and (not traces or stateful_random_ops(nodes_of(traces[0].graph))):
                draws = self._make_step_function(mode)
            if draws is not None:
                self._draws[mode] = draws

    def random_state(self) -> dict[str, Any]:
        return {mode: draws.get_state() for mode, draws in self._draws.items()}

    def set_random_state(self, state: dict[str, Any]) -> None:
        for mode, draws in self._draws.items():
            draws.set_state(state.get(mode, {}))

    def traced_step(self) -> TracedStep:
        traces = _traces_of(self.model.train_function)
        if traces and traces[0] is not self._examined:
            self._examined = trace = traces[0]
            nodes = nodes_of(trace.graph)
            counters = {id(one) for draws in self._draws.values() for one in draws.variables.values()}
            self._traced_step = TracedStep(
                variables=[variable for variable in _in_order_of_capture(trace) if id(variable) not in counters],
                random_ops=sorted({node.op for node in stateful_random_ops(nodes)}),
                other_state=sorted({node.op for node in nodes if WRITES_OTHER_STATE.fullmatch(node.op)}),
            )
        return self._traced_step

    def serialized_graph(self) -> bytes | None:
        traces = _traces_of(self.model.train_function)
        return traces[0].graph.as_graph_def().SerializeToString() if traces else None

    def _make_step_function(self, mode: str) -> RandomDraws:
        """Has Keras make the function anew, around a step whose random operations are replaced as it is traced."""
        model, name, draws = self.model, f"{mode}_step", RandomDraws()
        own = {name: vars(model)[name]} if name in vars(model) else {}
        vars(model)[name] = draws.wrap(getattr(model, name))
        try:
            getattr(model, f"make_{mode}_function")(force=True)
        finally:
            del vars(model)[name]
            vars(model).update(own)
        function = getattr(model, f"{mode}_function")

        @functools.wraps(function)
        def call(iterator: Any) -> Any:
            for shapes in draws.take_missing_traces():
                _trace(function, iterator, shapes)
            return function(iterator)

        call.random_draws = draws  # type: ignore[attr-defined]
        setattr(model, f"{mode}_function", call)
        return draws


def _step_in(function: Any) -> Any:
    """The `tf.function` for one batch within Keras's function, or None where the step runs eagerly."""
    if not inspect.isfunction(function):
        return None
    function = getattr(function, "__wrapped__", function)
    step = inspect.getclosurevars(function).nonlocals.get("one_step_on_data") if inspect.isfunction(function) else None
    while step is not None and not hasattr(step, "_list_all_concrete_functions"):
        step = getattr(step, "__wrapped__", None)
    return step


def _traces_of(function: Any) -> list[Any]:
    return [] if (step := _step_in(function)) is None else step._list_all_concrete_functions()


def _trace(function: Any, iterator: Any, shapes: Shapes) -> None:
    """Traces the step for a batch of these shapes, if it consists of dense tensors."""
    structure = getattr(iterator, "element_spec", None)
    specs = tf.nest.flatten(structure)
    step = _step_in(function)
    if step and len(specs) == len(shapes) and all(isinstance(spec, tf.TensorSpec) for spec in specs):
        batch = [tf.TensorSpec(shape, spec.dtype) for shape, spec in zip(shapes, specs, strict=True)]
        step.get_concrete_function(tf.nest.pack_sequence_as(structure, batch))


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
