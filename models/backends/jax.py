"""The models on JAX. A step is a pure function from the variables' values to their next ones."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras

State = tuple[list[jax.Array], ...]  # the values of each group of variables

kernels = None
trace_once = jax.jit
constant = jnp.asarray


def train_step(model: Any, state: State, batch: dict[str, jax.Array]) -> tuple[dict[str, jax.Array], State]:
    """Under `keras.distribution`, the batch is sharded, and XLA adds the exchanges that its sums need."""
    weights, others, optimizer_values, metric_values = state
    groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables

    def scaled_loss(weights: list[jax.Array]) -> tuple[jax.Array, Any]:
        with _holding(groups, (weights, others, optimizer_values)):
            scores = model.score(batch, training=True)
            model.trained_steps.assign(model.trained_steps + 1)
            return model.optimizer.scale_loss(scores.mean_loss()), (scores, _values(model.non_trainable_variables))

    gradients, (scores, others) = jax.grad(scaled_loss, has_aux=True)(weights)
    weights, optimizer_values = model.optimizer.stateless_apply(optimizer_values, gradients, weights)
    with _holding([model.metrics_variables], [metric_values]):
        return model.report(scores), (weights, others, optimizer_values, _values(model.metrics_variables))


def test_step(model: Any, state: State, batch: dict[str, jax.Array]) -> tuple[dict[str, jax.Array], State]:
    groups = model.trainable_variables, model.non_trainable_variables, model.metrics_variables
    with _holding(groups, state):
        return model.report(model.score(batch, training=False)), tuple(map(_values, groups))


def compile_for_inference(model: Any, function: Callable, dynamic_axes: Sequence[int] = ()) -> Callable:
    """It is compiled for each shape, and for each value of an argument that is an `int`."""

    def pure(values: list[jax.Array], *arguments: Any) -> Any:
        with _holding([model.variables], [values]):
            return function(*arguments)

    jitted = functools.cache(lambda static: jax.jit(pure, static_argnums=static))

    def call(*arguments: Any) -> Any:
        static = tuple(place for place, value in enumerate(arguments, 1) if isinstance(value, int))
        return jitted(static)(_values(model.variables), *arguments)

    return call


def fuse(function: Callable) -> Callable:
    return function  # XLA has the whole step


def without_gradient(function: Callable, *arguments: Any) -> Any:
    return jax.lax.stop_gradient(function(*arguments))


def scan(step: Callable, carry: Any, rounds: int | jax.Array) -> tuple[Any, jax.Array]:
    return jax.lax.scan(step, carry, jnp.arange(rounds) if isinstance(rounds, int) else rounds)


def split(values: jax.Array, sizes: Sequence[int]) -> list[jax.Array]:
    return jnp.split(values, list(itertools.accumulate(sizes))[:-1], axis=-1)


def argmax(values: jax.Array) -> jax.Array:
    return jnp.argmax(values, -1)


def cummin(rows: jax.Array) -> jax.Array:
    return jax.lax.cummin(rows, axis=1)


def has_native_ctc(logits: jax.Array) -> bool:
    return False


def random_key(seed: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed % 2**32), seed // 2**32 % 2**32)  # a plain key takes 32 bits


def uniform(shape: Sequence[int], key: jax.Array, counter: Any, low: float, high: float) -> jax.Array:
    return jax.random.uniform(jax.random.fold_in(key, counter), shape, minval=low, maxval=high)


def lstm(sequences: jax.Array, weights: Sequence[jax.Array], state: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The product with the input kernel is one large one, outside the loop."""
    kernel, recurrent_kernel, bias = weights

    def step(state: Sequence[jax.Array], projected: jax.Array) -> tuple[Sequence[jax.Array], jax.Array]:
        output, cell = state
        input_gate, forget_gate, candidate, output_gate = jnp.split(projected + output @ recurrent_kernel, 4, axis=-1)
        cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        output = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
        return (output, cell), output

    (_, cell), outputs = jax.lax.scan(step, tuple(state), sequences.swapaxes(0, 1) @ kernel + bias)
    return outputs.swapaxes(0, 1), cell


def has_gpu() -> bool:
    return jax.default_backend() != "cpu"


def _holding(groups: Sequence[Sequence[keras.Variable]], values: Sequence[Sequence[jax.Array]]) -> keras.StatelessScope:
    """In this scope the variables have those values, and an assignment changes nothing outside it."""
    return keras.StatelessScope(list(zip(itertools.chain(*groups), itertools.chain(*values), strict=True)))


def _values(variables: Sequence[keras.Variable]) -> list[jax.Array]:
    return [variable.value for variable in variables]
