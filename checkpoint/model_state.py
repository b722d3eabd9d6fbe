"""Takes and puts back every variable of a model in training, replica by replica where they differ."""

import itertools
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..core.errors import UserError
from . import keras_internals
from .backends import replicas
from .format import State
from .keras_internals import each_metric
from .store import Checkpoint

Named = list[tuple[str, Any]]  # variables, each with a name that messages can show


def capture(model: keras.Model) -> State:
    """Each variable as its name and its values: one, or one a replica. Every worker must call it."""
    strategy = model.distribute_strategy
    state = {}
    for group, variables in _groups(model).items():
        values = [[copy.numpy() for copy in _copies(strategy, variable)] for _, variable in variables]
        if group != "optimizer":
            own = [index for index, (_, variable) in enumerate(variables) if not variable.trainable]
            for index, copies in zip(own, _from_all_workers(strategy, [values[index] for index in own]), strict=True):
                values[index] = copies
        state[group] = [
            {
                "name": name,
                "trainable": variable.trainable,
                "values": np.stack(copies[:1] if _alike(variable, copies) else copies),
            }
            for (name, variable), copies in zip(variables, values, strict=True)
        ]
    return state | {"replicas": strategy.num_replicas_in_sync}


def is_finite(state: State) -> bool:
    return all(np.isfinite(entry["values"]).all() for entry in state["model"] if entry["trainable"])


def restore(model: keras.Model, checkpoint: Checkpoint, groups: tuple[str, ...] | None = None) -> None:
    """Puts back the named groups of variables, or all. Nothing is changed if the checkpoint is another model's."""
    saved = checkpoint.state["variables"]
    if groups is None and saved["global seed"]:
        keras_internals.global_seed_state(create=True)
    pairs = []
    for group, variables in _groups(model).items():
        if groups is None or group in groups:
            pairs += _pair(group, variables, saved[group], checkpoint)
    strategy = model.distribute_strategy
    local = replicas.local_replicas(strategy)
    for variable, values in pairs:
        if len(values) != strategy.num_replicas_in_sync:
            others = np.zeros_like(values[0]) if _is_sum(variable) else values[0]
            first = values.sum(axis=0, dtype=values.dtype) if _is_sum(variable) else values[0]
            values = np.stack([first, *[others] * (strategy.num_replicas_in_sync - 1)])
        for replica, copy in zip(local, _copies(strategy, variable), strict=False):
            copy.assign(values[replica])


def _groups(model: keras.Model) -> dict[str, Named]:
    """`model.variables` holds the seed states, but no optimizer and none of TensorFlow's own variables."""
    attributes = [item for layer in keras_internals.all_layers(model) for item in _attributes(layer)]
    optimizers = {
        id(item): item for item in [getattr(model, "optimizer", None), *attributes] if isinstance(item, keras.Optimizer)
    }
    plain = [item.state if isinstance(item, tf.random.Generator) else item for item in attributes]
    seed = keras_internals.global_seed_state()
    return {
        "model": [(variable.path, variable) for variable in model.variables]
        + [(variable.name, variable) for variable in plain if isinstance(variable, tf.Variable)],
        "optimizer": [
            (f"{variable.path} of {type(optimizer).__name__}", variable)
            for optimizer in optimizers.values()
            for variable in optimizer.variables
        ],
        "metrics": [
            (f"{metric.name}/{variable.name}", variable)
            for metric in each_metric(model)
            for variable in metric.variables
        ],
        "global seed": [] if seed is None else [("state", seed)],
    }


def _attributes(layer: keras.Layer) -> list[Any]:
    public = [value for name, value in vars(layer).items() if not name.startswith("_")]
    return [item for value in public for item in (value if isinstance(value, list | tuple) else [value])]


def _pair(group: str, variables: Named, entries: list[State], checkpoint: Checkpoint) -> list[tuple[Any, np.ndarray]]:
    """Variables match by order and kind. Their numbers do not: a notebook's second `dense` is called `dense_1`."""
    if group in ("metrics", "global seed"):  # these may appear only once validation has run
        waiting: dict[str, list[np.ndarray]] = {}
        for entry in entries:
            waiting.setdefault(_kind(group, entry["name"], entry["values"][0]), []).append(entry["values"])
        kinds = [(variable, _kind(group, name, variable)) for name, variable in variables]
        return [(variable, waiting[kind].pop(0)) for variable, kind in kinds if waiting.get(kind)]
    saved = [(entry["name"], entry["values"][0]) for entry in entries]
    for ours, theirs in itertools.zip_longest(variables, saved):
        if ours is None or theirs is None or _kind(group, *ours) != _kind(group, *theirs):
            raise UserError(
                f"{checkpoint.path} belongs to another {group}: it has {_describe(theirs)} where this one has "
                f"{_describe(ours)}. Build the same {group}, or train in another folder."
            )
    return [(variable, entry["values"]) for (_, variable), entry in zip(variables, entries, strict=True)]


def _kind(group: str, name: str, value: Any) -> str:
    role = {"model": name.rpartition("/")[2], "optimizer": name.rpartition(" of ")[2]}.get(group, name)
    return f"{re.sub(r'[_:][0-9]+', '', role)} {tuple(value.shape)} {tf.as_dtype(value.dtype).name}"


def _describe(named: tuple[str, Any] | None) -> str:
    if named is None:
        return "no further variable"
    name, value = named
    return f"{name} {tuple(value.shape)} {tf.as_dtype(value.dtype).name}"


def _copies(strategy: tf.distribute.Strategy, variable: Any) -> tuple[tf.Variable, ...]:
    """This process's copies of a variable, one a replica."""
    return strategy.experimental_local_results(variable.value if isinstance(variable, keras.Variable) else variable)


def _is_sum(variable: Any) -> bool:
    """Whether the variable's value is the sum of its copies, as a metric's is."""
    return variable.synchronization == "on_read" and variable.aggregation == "sum"


def _alike(variable: Any, copies: list[np.ndarray]) -> bool:
    return not _is_sum(variable) and all(np.array_equal(copies[0], other) for other in copies[1:])


def _from_all_workers(strategy: tf.distribute.Strategy, values: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    """Completes each variable's copies with the other workers', in one exchange."""
    if not values or not replicas.has_peers(strategy):
        return values
    local = len(strategy.extended.worker_devices)
    packed = [b"".join(copies[nth % len(copies)].tobytes() for copies in values) for nth in range(local)]
    rows = replicas.gather(strategy, [np.frombuffer(row + bytes(-len(row) % 4), np.int32) for row in packed])
    offsets = np.cumsum([0, *(copies[0].nbytes for copies in values)])
    return [
        [np.frombuffer(row, first.dtype, first.size, offset).reshape(first.shape) for row in rows]
        for (first, *_), offset in zip(values, offsets, strict=False)
    ]
