"""The models on TensorFlow."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from . import tf_kernels
from .tf_internals import call_options, quick_optimization
from .tf_kernels import fusion

kernels = tf_kernels
lstm = tf_kernels.lstm
fuse = fusion.fuse
trace_once = fusion.trace_once
constant = tf.constant
_TAPE: contextvars.ContextVar[tf.GradientTape | None] = contextvars.ContextVar("tape", default=None)


def train_step(model: Any, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """The gradients are summed over the replicas before the optimizer unscales and clips them."""
    replicas = tf.distribute.get_replica_context()
    with fusion.inlined(model.jit_compile):
        with _recording() as tape:
            scores = model.score(batch, training=True)
        shares = scores.weights / tf.maximum(replicas.all_reduce("sum", tf.reduce_sum(scores.weights)), 1e-9)
        gradients = tape.gradient(scores.losses, model.trainable_weights, model.optimizer.scale_loss(shares))
        model.optimizer.apply(replicas.all_reduce("sum", gradients), model.trainable_weights)
    model.trained_steps.assign(model.trained_steps + 1)
    return model.report(scores)


def test_step(model: Any, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    return model.report(model.score(batch, training=False))


def on_every_replica(model: Any, step: Callable) -> Callable:
    """Stands in for Keras's function around a step, with one trace for each kind of batch.

    Keras's own cannot reduce logs over workers, and picks its trace by the shapes that it has met so far, which differ
    after a resume.
    """
    traces: dict[str, Callable] = {}
    options = quick_optimization()

    @tf.function(jit_compile=model.jit_compile, autograph=False)
    def one_step_on_data(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        model.distribute_strategy.run(tf.autograph.experimental.do_not_convert(step), args=(batch,))
        return model.get_metrics_result()

    def run(batches: Any) -> dict[str, tf.Tensor]:
        spec = batches.element_spec
        if repr(spec) not in traces:
            traces[repr(spec)] = one_step_on_data.get_concrete_function(spec)
        batch = next(batches)
        with call_options(options):
            return traces[repr(spec)](batch)

    return run


def compile_for_inference(model: Any, function: Callable, dynamic_axes: Sequence[int] = ()) -> Callable:
    """One trace serves all sizes along `dynamic_axes`, and all values of an argument that is an `int`."""
    traced = tf.function(lambda *arguments: function(*arguments), autograph=False)
    traces: dict[str, Callable] = {}

    def spec_of(value: Any) -> Any:
        if not tf.is_tensor(value):
            return value
        return tf.TensorSpec([None if at in dynamic_axes else size for at, size in enumerate(value.shape)], value.dtype)

    def call(*arguments: Any) -> Any:
        tensors = tf.nest.map_structure(_as_tensor, arguments)
        specs = tf.nest.map_structure(spec_of, tensors)
        if repr(specs) not in traces:
            traces[repr(specs)] = traced.get_concrete_function(*specs)
        return traces[repr(specs)](*tensors)

    return call


def without_gradient(function: Callable, *arguments: Any) -> Any:
    tape = _TAPE.get()
    with tape.stop_recording() if tape else contextlib.nullcontext():
        return function(*arguments)


def scan(step: Callable, carry: Any, rounds: Any) -> tuple[Any, tf.Tensor]:
    """`step(carry, item)` gives the next carry and a float32 output. Returns the last carry and all outputs.

    Args:
        rounds: A tensor whose rows are the items, or a count, and then the items are 0, 1 and so on.
    """
    items = tf.TensorArray(rounds.dtype, tf.shape(rounds)[0]).unstack(rounds) if getattr(rounds, "ndim", 0) else None
    count = rounds if items is None else tf.shape(rounds)[0]

    def body(index: tf.Tensor, carry: Any, outputs: tf.TensorArray) -> tuple:
        carry, output = step(carry, index if items is None else items.read(index))
        return index + 1, carry, outputs.write(index, output)

    start = tf.constant(0), carry, tf.TensorArray(tf.float32, count)
    _, carry, outputs = tf.while_loop(lambda index, *_: index < count, body, start)
    return carry, outputs.stack()


def split(values: tf.Tensor, sizes: Sequence[int]) -> list[tf.Tensor]:
    """Along the last axis."""
    return tf.split(values, list(sizes), axis=-1)


def argmax(values: tf.Tensor) -> tf.Tensor:
    """Along the last axis, as int32."""
    return tf.argmax(values, -1, tf.int32)


def cummin(rows: tf.Tensor) -> tf.Tensor:
    """Along the last axis of a matrix."""
    return tf.transpose(tf.scan(tf.minimum, tf.transpose(rows)))


def has_native_ctc(logits: tf.Tensor) -> bool:
    """Whether `keras.ops.ctc_loss` is one kernel, which repeats exactly and does not wait for the host."""
    return False


def random_key(seed: int) -> tf.Tensor:
    return tf.constant(seed, tf.int64)


def uniform(shape: Sequence[Any], key: tf.Tensor, counter: Any, low: float, high: float) -> tf.Tensor:
    """Depends only on the key and the counter."""
    return tf.random.stateless_uniform(shape, tf.stack([key, tf.cast(counter, tf.int64)]), low, high, alg="philox")


def has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


@contextlib.contextmanager
def _recording() -> Iterator[tf.GradientTape]:
    with tf.GradientTape() as tape:
        token = _TAPE.set(tape)
        try:
            yield tape
        finally:
            _TAPE.reset(token)


def _as_tensor(value: Any) -> Any:
    return tf.constant(value) if isinstance(value, np.ndarray | np.generic) or type(value) is int else value
