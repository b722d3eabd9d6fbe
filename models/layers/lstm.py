"""Keras's LSTM, with a faster way to train it on a CPU."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..stored_model import Weights, weights_of
from .tuning import is_tuned_for_cpu

Tensors = tuple[tf.Tensor, ...]


class LSTM(keras.layers.LSTM):
    """An LSTM that returns sequences. It has the stock layer's weights, and differs only when training on a CPU.

    The stock layer multiplies by the input kernel and adds up both kernels' gradients inside its time loop. Here
    those are three large products outside it, and XLA compiles what is left, once for each shape.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, return_sequences=True, **kwargs)

    def inner_loop(self, sequences: tf.Tensor, initial_state: Any, mask: Any, training: bool = False) -> Any:
        if mask is not None or not is_tuned_for_cpu(training):
            return super().inner_loop(sequences, initial_state, mask, training)
        kernel, recurrent_kernel, bias = (tf.cast(weight, sequences.dtype) for weight in self.cell.weights)
        inputs = tf.transpose(sequences, [1, 0, 2])  # (time, batch, features)
        projected = tf.nn.bias_add(_as_matrix(inputs) @ kernel, bias)
        projected = tf.reshape(projected, [tf.shape(inputs)[0], tf.shape(inputs)[1], 4 * self.units])
        outputs, cell = _recurrence(projected, recurrent_kernel, *initial_state)
        return outputs[-1], tf.transpose(outputs, [1, 0, 2]), [outputs[-1], cell]


class BidirectionalLSTM(keras.Layer):
    """Reads each sequence forwards and backwards within its own length, so that padding changes no output.

    Reversing by length needs no mask, which keeps the fast path on a CPU and cuDNN on a GPU.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.forwards = LSTM(units, name="forwards")
        self.backwards = LSTM(units, name="backwards")

    def build(self, sequences_shape: tuple[int | None, ...]) -> None:
        self.forwards.build(sequences_shape)
        self.backwards.build(sequences_shape)

    def stored_weights(self) -> Weights:
        return weights_of({"forward": self.forwards, "backward": self.backwards})

    def call(self, sequences: tf.Tensor, lengths: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        def reverse(values: tf.Tensor) -> tf.Tensor:
            if lengths is None:
                return tf.reverse(values, [1])
            if is_tuned_for_cpu(training):
                return _reverse_rows(values, lengths)
            return tf.reverse_sequence(values, lengths, 1, 0)

        backwards = reverse(self.backwards(reverse(sequences), training=training))
        return tf.concat([self.forwards(sequences, training=training), backwards], axis=-1)


def lstm_kernels(model: keras.Model) -> list[keras.Variable]:
    """The input and recurrent kernels of all its LSTMs."""
    return [weight for weight in model.trainable_weights if weight.ndim == 2 and "lstm_cell" in weight.path]


def _as_matrix(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


def _reverse_rows(sequences: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """`tf.reverse_sequence` moves one number at a time, and this a whole step's features."""
    batch, time, _ = tf.unstack(tf.shape(sequences))
    steps = tf.range(time)
    rows = tf.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps) + time * tf.range(batch)[:, None]

    @tf.custom_gradient
    def reverse(values: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return tf.gather(_as_matrix(values), rows), lambda upstream: tf.gather(_as_matrix(upstream), rows)

    return tf.ensure_shape(reverse(sequences), sequences.shape)


@tf.custom_gradient
def _recurrence(
    projected: tf.Tensor, kernel: tf.Tensor, output: tf.Tensor, cell: tf.Tensor
) -> tuple[Tensors, Callable]:
    """The time loop over (time, batch, 4 * units) projected inputs. Returns the outputs and the last cell."""
    constants = [tf.stop_gradient(tensor) for tensor in (projected, kernel, output, cell)]
    outputs, last_cell, all_gate_inputs, previous_cells = _forward(*constants)

    def gradient(d_outputs: tf.Tensor, d_last_cell: tf.Tensor) -> Tensors:
        d_projected, d_output, d_cell = _backward(
            d_outputs, d_last_cell, tf.transpose(kernel), all_gate_inputs, previous_cells
        )
        previous_outputs = tf.concat([output[None], outputs[:-1]], axis=0)
        d_kernel = tf.matmul(_as_matrix(previous_outputs), _as_matrix(d_projected), transpose_a=True)
        return d_projected, d_kernel, d_output, d_cell

    return (outputs, last_cell), gradient


@tf.function(jit_compile=True, autograph=False)  # converting a Python loop would add to every start
def _forward(projected: tf.Tensor, kernel: tf.Tensor, output: tf.Tensor, cell: tf.Tensor) -> Tensors:
    """Also returns what `_backward` needs of each step: its gates' inputs, and the cell before it."""

    def step(t: tf.Tensor, output: tf.Tensor, previous_cell: tf.Tensor, records: list[tf.TensorArray]) -> tuple:
        gate_inputs = projected[t] + output @ kernel
        input_gate, forget_gate, candidate, output_gate = _gates(gate_inputs)
        cell = forget_gate * previous_cell + input_gate * candidate
        output = output_gate * tf.tanh(cell)
        values = (output, gate_inputs, previous_cell)
        return t + 1, output, cell, [record.write(t, value) for record, value in zip(records, values, strict=True)]

    steps = tf.shape(projected)[0]
    records = [tf.TensorArray(projected.dtype, steps) for _ in range(3)]
    _, _, cell, records = tf.while_loop(lambda t, *_: t < steps, step, (0, output, cell, records))
    outputs, all_gate_inputs, previous_cells = (record.stack() for record in records)
    return outputs, cell, all_gate_inputs, previous_cells


@tf.function(jit_compile=True, autograph=False)
def _backward(
    d_outputs: tf.Tensor,
    d_cell: tf.Tensor,
    transposed_kernel: tf.Tensor,
    all_gate_inputs: tf.Tensor,
    previous_cells: tf.Tensor,
) -> Tensors:
    """Backpropagation through time. `d_x` is the gradient of the loss with respect to `x`."""

    def step(steps_back: tf.Tensor, d_projected: tf.TensorArray, d_output: tf.Tensor, d_cell: tf.Tensor) -> tuple:
        t = steps - 1 - steps_back
        input_gate, forget_gate, candidate, output_gate = _gates(all_gate_inputs[t])
        tanh_cell = tf.tanh(forget_gate * previous_cells[t] + input_gate * candidate)
        d_output += d_outputs[t]
        d_cell += d_output * output_gate * (1 - tanh_cell**2)
        d_gate_inputs = tf.concat(
            [
                d_cell * candidate * input_gate * (1 - input_gate),
                d_cell * previous_cells[t] * forget_gate * (1 - forget_gate),
                d_cell * input_gate * (1 - candidate**2),
                d_output * tanh_cell * output_gate * (1 - output_gate),
            ],
            axis=-1,
        )
        d_output = d_gate_inputs @ transposed_kernel
        return steps_back + 1, d_projected.write(t, d_gate_inputs), d_output, d_cell * forget_gate

    steps = tf.shape(all_gate_inputs)[0]
    start = (0, tf.TensorArray(all_gate_inputs.dtype, steps), tf.zeros_like(d_cell), d_cell)
    _, d_projected, d_output, d_cell = tf.while_loop(lambda steps_back, *_: steps_back < steps, step, start)
    return d_projected.stack(), d_output, d_cell


def _gates(gate_inputs: tf.Tensor) -> Tensors:
    input_gate, forget_gate, candidate, output_gate = tf.split(gate_inputs, 4, axis=-1)
    return tf.sigmoid(input_gate), tf.sigmoid(forget_gate), tf.tanh(candidate), tf.sigmoid(output_gate)
