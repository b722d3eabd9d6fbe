"""The optimizer of every task."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from ..keras_internals import SummedGradientsOptimizer

MOMENTUM = 0.9
BETA_2 = 0.99
EPSILON = 1e-8
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan's coefficients: they raise small singular values fastest, to about 1
NEWTON_SCHULZ_STEPS = 4
LSTM_GATES = 4


class Muon(SummedGradientsOptimizer):
    """Muon (Jordan et al., 2024) for hidden kernels and Adam for the rest, with weight decay on kernels alone.

    Muon orthogonalises each kernel's momentum, so that the weak directions of a gradient move as far as the strong.
    `keras.optimizers.Muon` leaves convolutions to Adam, and they are most of these models.

    Args:
        adam_for: Kernels that Adam trains all the same.
        decay_rate: Each step shrinks kernels by this times the learning rate.
        gated: LSTM kernels whose four gates are orthogonalised one by one, which is less arithmetic.
    """

    def __init__(
        self,
        learning_rate: Any,
        adam_for: Iterable[keras.Variable],
        decay_rate: float,
        gated: Iterable[keras.Variable] = (),
        **kwargs: Any,
    ):
        super().__init__(learning_rate=learning_rate, name="muon", **kwargs)
        self.adam_for = frozenset(id(variable) for variable in adam_for)
        self.decay_rate = decay_rate
        self.gated = frozenset(id(variable) for variable in gated)

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.momenta = [self.add_variable_from_reference(variable, "momentum") for variable in variables]
        # Adam's second moments. A variable that has none is trained by Muon.
        self.squares: list[Any] = [
            self.add_variable_from_reference(variable, "square")
            if variable.ndim < 2 or id(variable) in self.adam_for
            else None
            for variable in variables
        ]
        self.blocks = [LSTM_GATES if id(variable) in self.gated else 1 for variable in variables]

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        index = self.index_of(variable)
        momentum = MOMENTUM * self.momenta[index].value + (1 - MOMENTUM) * gradient
        self.assign(self.momenta[index], momentum)
        if self.squares[index] is None:
            look_ahead = MOMENTUM * momentum + (1 - MOMENTUM) * gradient  # Nesterov's
            direction = orthogonalise(look_ahead, self.blocks[index])
        else:
            square = BETA_2 * self.squares[index].value + (1 - BETA_2) * tf.square(gradient)
            self.assign(self.squares[index], square)
            steps = tf.cast(self.iterations + 1, tf.float32)
            bias_correction = tf.sqrt(1 - BETA_2**steps) / (1 - MOMENTUM**steps)
            direction = bias_correction * momentum / (tf.sqrt(square) + EPSILON)
        if len(variable.shape) > 1 and self.decay_rate:
            direction += self.decay_rate * variable
        self.assign_sub(variable, learning_rate * direction)


@tf.function(autograph=False)  # traced once for all kernels of one shape
def orthogonalise(kernel: tf.Tensor, blocks: int = 1) -> tf.Tensor:
    """Brings a kernel's singular values near one another, at the size of an Adam step (a root mean square of 0.2).

    Its outputs are cut into `blocks`, and each of those is treated as a kernel.
    """
    rows = math.prod(kernel.shape[:-1])
    columns = kernel.shape[-1] // blocks
    matrices = tf.split(tf.reshape(kernel, [rows, -1]), blocks, axis=1)
    orthogonal = tf.concat([_newton_schulz(matrix) for matrix in matrices], axis=1)
    return tf.reshape(orthogonal, kernel.shape) * (0.2 * math.sqrt(max(rows, columns)))


def _newton_schulz(matrix: tf.Tensor) -> tf.Tensor:
    """Each step multiplies the matrix by a polynomial of its Gram matrix, the smaller of the two that it has."""
    short, long = sorted(matrix.shape)
    tall = matrix.shape[0] == long
    a, b, c = NEWTON_SCHULZ
    diagonal = tf.linalg.tensor_diag(tf.fill([short], a))

    def gram_of(matrix: tf.Tensor) -> tf.Tensor:
        return tf.matmul(matrix, matrix, transpose_a=tall, transpose_b=not tall)

    def polynomial(gram: tf.Tensor) -> tf.Tensor:
        return diagonal + b * gram + c * (gram @ gram)

    def times(matrix: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        return matrix @ factor if tall else factor @ matrix

    matrix *= tf.math.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-30)
    if long < 2 * short:
        for _ in range(NEWTON_SCHULZ_STEPS):
            matrix = times(matrix, polynomial(gram_of(matrix)))
        return matrix
    # For a long matrix it is cheaper to take the steps on the Gram matrix alone, and multiply by all factors at once.
    gram = gram_of(matrix)
    factor = polynomial(gram)
    product = factor
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = polynomial(gram)
        product = times(product, factor)
    return times(matrix, product)


class WarmUpAndDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Rises linearly over the first `warmup` share of the run, then falls linearly to zero at its end."""

    def __init__(self, peak: float, total_steps: int, warmup: float) -> None:
        self.peak = peak
        self.total_steps = total_steps
        self.warmup = warmup

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        warmup_steps = max(self.warmup * self.total_steps, 1.0)
        decay = (self.total_steps - step) / max(self.total_steps - warmup_steps, 1.0)
        return self.peak * tf.clip_by_value(tf.minimum((step + 1) / warmup_steps, decay), 0.0, 1.0)
