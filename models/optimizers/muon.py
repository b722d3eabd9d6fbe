"""The optimizer of every task."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
from keras import ops

from ..backends import Tensor, backend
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
        pretrained: Weights that Adam trains without decay, in steps relative to their size. With batch norms and layer
            scales folded into them, their sizes differ too much for any one rate.
    """

    def __init__(
        self,
        learning_rate: Any,
        adam_for: Iterable[keras.Variable],
        decay_rate: float,
        gated: Iterable[keras.Variable] = (),
        pretrained: Iterable[keras.Variable] = (),
        **kwargs: Any,
    ):
        super().__init__(learning_rate=learning_rate, name="muon", **kwargs)
        self.pretrained = frozenset(id(variable) for variable in pretrained)
        self.adam_for = frozenset(id(variable) for variable in adam_for) | self.pretrained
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
        self.is_pretrained = [id(variable) in self.pretrained for variable in variables]

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self.index_of(variable)
        momentum = MOMENTUM * self.momenta[index].value + (1 - MOMENTUM) * gradient
        self.assign(self.momenta[index], momentum)
        if self.squares[index] is None:
            look_ahead = MOMENTUM * momentum + (1 - MOMENTUM) * gradient  # Nesterov's
            direction = _traced_orthogonalise(self.blocks[index])(look_ahead)
        else:
            square = BETA_2 * self.squares[index].value + (1 - BETA_2) * ops.square(gradient)
            self.assign(self.squares[index], square)
            direction = _bias_correction(self.iterations + 1) * momentum / (ops.sqrt(square) + EPSILON)
        if self.is_pretrained[index]:
            direction = direction * _size_by_output(ops.convert_to_tensor(variable))
        elif len(variable.shape) > 1 and self.decay_rate:
            direction = direction + self.decay_rate * ops.convert_to_tensor(variable)
        self.assign_sub(variable, learning_rate * direction)


@backend.trace_once
def _bias_correction(step: Tensor) -> Tensor:
    step = ops.cast(step, "float32")
    return ops.sqrt(1 - BETA_2**step) / (1 - MOMENTUM**step)


def _size_by_output(weight: Tensor) -> Tensor:
    """The root mean square of each output's part of a kernel, or of a whole vector."""
    return ops.sqrt(ops.mean(ops.square(weight), axis=tuple(range(max(len(weight.shape) - 1, 1)))))


def orthogonalise(kernel: Tensor, blocks: int = 1) -> Tensor:
    """Brings a kernel's singular values near one another, at the size of an Adam step (a root mean square of 0.2).

    Its outputs are cut into `blocks`, and each of those is treated as a kernel.
    """
    rows = math.prod(kernel.shape[:-1])
    columns = kernel.shape[-1] // blocks
    if blocks == 1:
        orthogonal = _newton_schulz(ops.reshape(kernel, [rows, columns]))
    else:
        orthogonal = ops.swapaxes(
            _newton_schulz(ops.swapaxes(ops.reshape(kernel, [rows, blocks, columns]), 0, 1)), 0, 1
        )
    return ops.reshape(orthogonal, tuple(kernel.shape)) * (0.2 * math.sqrt(max(rows, columns)))


@functools.cache
def _traced_orthogonalise(blocks: int) -> Callable[[Tensor], Tensor]:
    """One trace serves all kernels of one shape."""
    return backend.trace_once(lambda kernel: orthogonalise(kernel, blocks))


def _newton_schulz(matrix: Tensor) -> Tensor:
    """Each step multiplies a matrix, or each of a stack, by a polynomial of the smaller of its two Gram matrices."""
    short, long = sorted(matrix.shape[-2:])
    tall = matrix.shape[-2] == long
    a, b, c = NEWTON_SCHULZ
    diagonal = a * ops.eye(short)

    def gram_of(matrix: Tensor) -> Tensor:
        return ops.swapaxes(matrix, -1, -2) @ matrix if tall else matrix @ ops.swapaxes(matrix, -1, -2)

    def polynomial(gram: Tensor) -> Tensor:
        return diagonal + b * gram + c * (gram @ gram)

    def times(matrix: Tensor, factor: Tensor) -> Tensor:
        return matrix @ factor if tall else factor @ matrix

    matrix = matrix * ops.rsqrt(ops.sum(ops.square(matrix), (-2, -1), keepdims=True) + 1e-30)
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

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        warmup_steps = max(self.warmup * self.total_steps, 1.0)
        decay = (self.total_steps - step) / max(self.total_steps - warmup_steps, 1.0)
        return self.peak * ops.clip(ops.minimum((step + 1) / warmup_steps, decay), 0.0, 1.0)
