"""Every use of what Keras and TensorFlow keep private. tests/test_keras_internals.py fails when one changes."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random import seed_generator

from ..core.errors import UserError

PRIVATE_CALLBACK_STATE = {
    keras.callbacks.ModelCheckpoint: ("_batches_seen_since_last_saving", "_last_batch_seen"),
    keras.callbacks.SwapEMAWeights: ("_ema_weights_in_model",),
}


class RunningFit:
    """The call of `fit` that a callback's `on_train_begin` was called from.

    Keras tells a callback nothing of the other callbacks or of the input, so they are read from the call stack.
    """

    def __init__(self) -> None:
        frames = (frame for frame in _stack(inspect.currentframe()) if frame.f_code.co_name == "fit")
        frame = next((frame for frame in frames if "epoch_iterator" in frame.f_locals), None)
        if frame is None:
            raise UserError("Reprise's callbacks work only in `keras.Model.fit`. Pass them as its `callbacks`.")
        names = frame.f_locals
        self.callback_list: keras.callbacks.CallbackList = names["callbacks"]
        self.steps_per_epoch: int | None = names["steps_per_epoch"]
        self.initial_epoch: int = names["initial_epoch"]
        self.validates: bool = names["validation_data"] is not None
        self._input = names["epoch_iterator"]
        self._frame = frame

    def is_running(self) -> bool:
        """False once `fit` has returned or raised. It has no `finally` that would tell a callback."""
        return any(frame is self._frame for top in sys._current_frames().values() for frame in _stack(top))

    def is_same(self, other: "RunningFit") -> bool:
        return self._frame is other._frame

    def batch_size(self) -> int | None:
        """The global batch size, where the input states one."""
        if not hasattr(self._frame.f_locals["x"], "element_spec"):
            return self._input.data_adapter.batch_size
        shape = tf.nest.flatten(self._input._distributed_dataset.element_spec, expand_composites=True)[0].shape
        return shape[0] * self._input._distribute_strategy.num_replicas_in_sync if shape.rank and shape[0] else None

    def forget_steps_taken(self) -> None:
        """Keras counts steps to tell when finite input has run out. Steps that read nothing must not count."""
        self._input._steps_seen = 0


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def start_at_epoch(model: keras.Model, epoch: int | None) -> None:
    """Overrides `initial_epoch`. Keras never clears this, so set it back to None once the first epoch begins."""
    model._initial_epoch = None if epoch is None else _EvenZero(epoch)


class _EvenZero(int):
    """`fit` takes `_initial_epoch or initial_epoch`."""

    def __bool__(self) -> bool:
        return True


def all_layers(model: keras.Model) -> list[keras.Layer]:
    return model._flatten_layers()


def global_seed_state(create: bool = False) -> keras.Variable | None:
    """The state behind unseeded `keras.random` calls. Creating it draws from Python's generator."""
    if create:
        return seed_generator.global_seed_generator().state
    generator = global_state.get_global_attribute(seed_generator.GLOBAL_SEED_GENERATOR)
    return None if generator is None else generator.state


def metric_direction(metric: keras.Metric) -> str | None:
    """Whether Keras holds that a metric is best at its "max" or its "min"."""
    return {"up": "max", "down": "min"}.get(getattr(metric, "_direction", ""))


def traced_graph(model: keras.Model) -> Any:
    """The `GraphDef` of the training step once it has run, or None where it runs eagerly."""
    step = inspect.getclosurevars(model.train_function).nonlocals.get("one_step_on_data")
    while step is not None and not hasattr(step, "_list_all_concrete_functions"):
        step = getattr(step, "__wrapped__", None)
    traces = [] if step is None else step._list_all_concrete_functions()
    return traces[0].graph.as_graph_def() if traces else None


def each_metric(owner: Any) -> Iterator[keras.Metric]:
    """A model's metrics, with those given to `compile` unpacked."""
    for metric in owner.metrics:
        yield from each_metric(metric) if metric.name == "compile_metrics" else [metric]
