"""Makes `tf.random` resumable in the training and the validation step, with the numbers that it would have drawn.

A stateful kernel keeps a Philox counter where nobody can read it. So while a step is traced, each such operation is
replaced by its stateless twin, with the same seeds and with its counter in a variable.
"""

import collections
import functools
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from .tf_graphs import REPLACED

PHILOX = 1
RESERVED = 256  # counts that a kernel passes over for each number that it is asked for
TWINS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
    "RandomShuffle": "StatelessShuffle",
    "RandomGamma": "StatelessRandomGammaV3",
    # These take a seed and no counter, so they draw other numbers than the stateful kernels do.
    "Multinomial": "StatelessMultinomial",
    "RandomPoissonV2": "StatelessRandomPoisson",
}
Shapes = tuple[tuple[int | None, ...] | None, ...]  # of a batch's tensors; each has a trace, with kernels of its own


class RandomDraws:
    """The counters of one step function's random operations. It lives as long as that function."""

    def __init__(self) -> None:
        # By the trace, the function within it, and the operation's number there: two seeds and the counter.
        self.variables: dict[tuple[Shapes, str, int], tf.Variable] = {}
        self._restored: dict[tuple[Shapes, str, int], np.ndarray] = {}  # for those that are yet to be traced
        self._missing: list[Shapes] = []

    def get_state(self) -> dict[Any, np.ndarray]:
        return self._restored | {key: variable.numpy() for key, variable in self.variables.items()}

    def set_state(self, state: dict[Any, np.ndarray]) -> None:
        self._restored = dict(state)
        traced = {shapes for shapes, _, _ in self.variables}
        self._missing = list(dict.fromkeys(shapes for shapes, _, _ in state if shapes not in traced))
        for key, variable in self.variables.items():
            variable.assign(state.get(key, variable * [1, 1, 0]))

    def take_missing_traces(self) -> list[Shapes]:
        """Those that the checkpoint's run had made, in its order, which decides the trace that a batch goes to."""
        missing, self._missing = self._missing, []
        return missing

    def wrap(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(step)
        def traced_step(data: Any) -> Any:
            tensors = [one for one in tf.nest.flatten(data, expand_composites=True) if one is not None]
            shapes = tuple(None if one.shape.rank is None else tuple(one.shape) for one in tensors)
            callback = functools.partial(self._replace, shapes, collections.Counter())
            op_callbacks.add_op_callback(callback)
            try:
                return step(data)
            finally:
                op_callbacks.remove_op_callback(callback)

        return traced_step

    def _replace(
        self, shapes: Shapes, seen: collections.Counter[str], kind: Any, *call: Any, graph: Any = None, **_: Any
    ) -> list[tf.Tensor] | None:
        if kind not in TWINS or graph is None:
            return None
        inputs, _, (output,) = call
        function = graph.name.rstrip("0123456789")
        seen[function] += 1
        state = self._variable((shapes, function, seen[function]), output.op)
        output.op._set_attr(REPLACED, tf.compat.v1.AttrValue(b=True))
        twin = _stateless_twin(kind, inputs, output.dtype, state)
        twin.set_shape(output.shape)
        return [twin]

    def _variable(self, key: tuple[Shapes, str, int], operation: tf.Operation) -> tf.Variable:
        if key not in self.variables:
            seeds = [operation.get_attr("seed"), operation.get_attr("seed2")]
            start = [*(seeds if any(seeds) else [secrets.randbits(63), secrets.randbits(63)]), 0]
            with tf.init_scope():  # `tf.Variable` would refuse in any trace but the first
                self.variables[key] = ResourceVariable(self._restored.get(key, start), False, dtype=tf.int64)
        return self.variables[key]


def _stateless_twin(kind: str, inputs: Any, dtype: tf.DType, state: tf.Variable) -> tf.Tensor:
    twin = getattr(tf.raw_ops, TWINS[kind])
    first, *others = inputs

    def advance(counts: Any) -> dict[str, Any]:
        step = tf.cast(counts, tf.int64) * tf.constant([0, 0, 1], tf.int64)
        seed, seed2, count = tf.unstack(tf.cast(state.assign_add(step) - step, tf.uint64))
        return {"key": [seed], "counter": [count, seed2], "alg": PHILOX}

    def reserve(shape: tf.Tensor) -> dict[str, Any]:
        return {"shape": shape} | advance(RESERVED * tf.reduce_prod(tf.cast(shape, tf.int64)))

    def next_seed() -> tf.Tensor:
        seed, seed2, count = tf.unstack(state.assign_add([0, 0, 1]))
        return tf.stack([seed + count * 2**32, seed2])

    if kind == "RandomShuffle":
        return twin(value=first, **advance((tf.shape(first)[0] + 2) // 4))
    if kind == "RandomUniformInt":
        return twin(minval=others[0], maxval=others[1], **reserve(first))
    if kind == "Multinomial":
        return twin(logits=first, num_samples=others[0], seed=next_seed(), output_dtype=dtype)
    if not others:
        return twin(dtype=dtype, **reserve(first))
    shape = tf.concat([first, tf.shape(others[0], first.dtype)], axis=0)
    if kind == "RandomGamma":
        return twin(alpha=others[0], **reserve(shape))
    return twin(shape=shape, seed=next_seed(), lam=others[0], dtype=dtype)
