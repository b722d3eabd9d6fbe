"""This process's place among the replicas of a `tf.distribute` strategy, and their copies of a variable."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes."""
    return not has_peers(strategy) or strategy.extended.should_checkpoint


def has_peers(strategy: tf.distribute.Strategy) -> bool:
    over_workers = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    return over_workers and strategy.num_replicas_in_sync > len(strategy.extended.worker_devices)


def local_replicas(strategy: tf.distribute.Strategy) -> range:
    if not has_peers(strategy):
        return range(strategy.num_replicas_in_sync)
    ids = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
    first, *others = strategy.experimental_local_results(ids)
    return range(int(first), int(first) + 1 + len(others))


def gather(strategy: tf.distribute.Strategy, local: list[np.ndarray]) -> list[np.ndarray]:
    """From an int32 array for each of this process's replicas, those of all replicas. Every worker must call it."""
    if not has_peers(strategy):
        return local
    return list(_traced_gather(strategy)(tf.constant(np.stack(local), tf.int32)).numpy())


@functools.cache  # a process joins one cluster
def _traced_gather(strategy: tf.distribute.Strategy) -> Callable[[tf.Tensor], tf.Tensor]:
    """Called eagerly, `strategy.gather` would trace a new function each time, and workers exchange at every step."""

    @tf.function(autograph=False)
    def gather_rows(local: tf.Tensor) -> tf.Tensor:
        rows = iter(tf.split(local, len(strategy.extended.worker_devices)))
        return strategy.gather(strategy.experimental_distribute_values_from_function(lambda _: next(rows)), axis=0)

    return gather_rows


def all_gather(strategy: tf.distribute.Strategy, value: int) -> list[int]:
    """What each replica's process holds for a number. Every worker must call it."""
    if not has_peers(strategy):
        return [value]
    return [int(row) for row in gather(strategy, [np.array(value, np.int32)] * len(strategy.extended.worker_devices))]


def container_of(variable: Any) -> tf.Variable:
    """The TensorFlow variable that a Keras variable wraps, or that one replica's copy belongs to."""
    if isinstance(variable, keras.Variable):
        variable = variable.value
    if isinstance(variable, tf.distribute.DistributedValues):
        return variable
    container = getattr(getattr(variable, "handle", None), "_distributed_container", None)
    return variable if container is None else container()


def read_variables(strategy: tf.distribute.Strategy, variables: Sequence[Any], per_replica: bool) -> list[np.ndarray]:
    """Each variable's values, with a row for each replica where they differ. Every worker must call it.

    Args:
        per_replica: False where the replicas are known to agree. They always do on trainable variables.
    """
    may_differ = [index for index, variable in enumerate(variables) if per_replica and not variable.trainable]
    values = [[np.asarray(_copies(strategy, variable)[0].numpy())] for variable in variables]
    for index in may_differ:
        values[index] += [np.asarray(copy.numpy()) for copy in _copies(strategy, variables[index])[1:]]
    gathered = _from_all_workers(strategy, [values[index] for index in may_differ])
    for index, copies in zip(may_differ, gathered, strict=True):
        values[index] = copies
    return [_as_rows(variable, copies) for variable, copies in zip(variables, values, strict=True)]


def combined_values(strategy: tf.distribute.Strategy, variables: Sequence[Any]) -> list[np.ndarray]:
    """Each variable's value over all replicas, in one exchange where reading them would take one for each."""
    read = zip(variables, read_variables(strategy, variables, per_replica=True), strict=True)
    return [rows.sum(axis=0, dtype=rows.dtype) if _is_sum(variable) else rows[0] for variable, rows in read]


def write_variable(strategy: tf.distribute.Strategy, variable: Any, rows: np.ndarray) -> None:
    """Rows from another number of replicas are spread such that the variable keeps its value."""
    count = strategy.num_replicas_in_sync
    values = list(rows)
    if len(rows) != count and _is_sum(variable):
        values = [rows.sum(axis=0, dtype=rows.dtype), *[np.zeros_like(rows[0])] * (count - 1)]
    elif len(rows) != count:
        values = [rows[0]] * count
    # A variable made outside the strategy's scope has only one copy.
    for replica, copy in zip(local_replicas(strategy), _copies(strategy, variable), strict=False):
        copy.assign(values[replica])


def _copies(strategy: tf.distribute.Strategy, variable: Any) -> tuple[tf.Variable, ...]:
    return strategy.experimental_local_results(container_of(variable))


def _is_sum(variable: Any) -> bool:
    """Whether the variable's value is the sum of its copies, as a metric's is."""
    return variable.synchronization == "on_read" and variable.aggregation == "sum"


def _as_rows(variable: Any, copies: list[np.ndarray]) -> np.ndarray:
    first, *others = copies
    if others and (_is_sum(variable) or not all(np.array_equal(first, other) for other in others)):
        return np.stack(copies)
    return first[None]


def _from_all_workers(strategy: tf.distribute.Strategy, values: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    """Completes each variable's copies with the other workers'. All are packed into one exchange."""
    if not values or not has_peers(strategy):
        return values
    local = len(strategy.extended.worker_devices)
    packed = [b"".join(copies[nth % len(copies)].tobytes() for copies in values) for nth in range(local)]
    rows = gather(strategy, [np.frombuffer(row + bytes(-len(row) % 4), np.int32) for row in packed])
    offsets = np.cumsum([0, *(copies[0].nbytes for copies in values)])
    return [
        [np.frombuffer(row, first.dtype, first.size, offset).reshape(first.shape) for row in rows]
        for (first, *_), offset in zip(values, offsets, strict=False)
    ]
