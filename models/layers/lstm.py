"""Keras's LSTM, with a faster way to train it on a CPU."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..stored_model import Weights, weights_of

Tensors = tuple[tf.Tensor, ...]


class LSTM(keras.layers.LSTM):
    """An LSTM that returns sequences. It has the stock layer's weights, and differs only when training on a CPU.

    The stock layer multiplies by the input kernel and adds up both kernels' gradients inside its time loop. Here
    those are three large products outside it, and XLA compiles what is left, once for each shape.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, return_sequences=True, **kwargs)

    def inner_loop(self, sequences: tf.Tensor, initial_state: Any, mask: Any, training: bool = False) -> Any:
        if not training or mask is not None or tf.config.list_logical_devices("GPU"):
            return super().inner_loop(sequences, initial_state, mask, training)
        kernel, recurrent_kernel, bias = (tf.cast(weight, sequences.dtype) for weight in self.cell.weights)
        inputs = tf.transpose(sequences, [1, 0, 2])  # (time, batch, features)
        drive = tf.nn.bias_add(_rows(inputs) @ kernel, bias)
        drive = tf.reshape(drive, [tf.shape(inputs)[0], tf.shape(inputs)[1], 4 * self.units])
        outputs, cell = _recur(drive, recurrent_kernel, *initial_state)
        return outputs[-1], tf.transpose(outputs, [1, 0, 2]), [outputs[-1], cell]


class BidirectionalLSTM(keras.Layer):
    """Reads each sequence from both of its own ends, so that padding after it reaches no output before it.

    Reversing by length needs no mask, which keeps the fast path on a CPU and cuDNN on a GPU.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.forwards, self.backwards = LSTM(units, name="forwards"), LSTM(units, name="backwards")

    def build(self, sequences_shape: tuple[int | None, ...]) -> None:
        self.forwards.build(sequences_shape)
        self.backwards.build(sequences_shape)

    def stored_weights(self) -> Weights:
        return weights_of({"forward": self.forwards, "backward": self.backwards})

    def call(self, sequences: tf.Tensor, lengths: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        def reverse(values: tf.Tensor) -> tf.Tensor:
            return tf.reverse(values, [1]) if lengths is None else tf.reverse_sequence(values, lengths, 1, 0)

        backwards = reverse(self.backwards(reverse(sequences), training=training))
        return tf.concat([self.forwards(sequences, training=training), backwards], axis=-1)


def _rows(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


@tf.custom_gradient
def _recur(drive: tf.Tensor, kernel: tf.Tensor, output: tf.Tensor, cell: tf.Tensor) -> tuple[Tensors, Callable]:
    outputs, last_cell, gates, cells_before = _forward(*map(tf.stop_gradient, (drive, kernel, output, cell)))

    def gradient(d_outputs: tf.Tensor, d_last_cell: tf.Tensor) -> Tensors:
        d_drive, d_output, d_cell = _backward(d_outputs, d_last_cell, tf.transpose(kernel), gates, cells_before)
        outputs_before = tf.concat([output[None], outputs[:-1]], axis=0)
        return d_drive, tf.matmul(_rows(outputs_before), _rows(d_drive), transpose_a=True), d_output, d_cell

    return (outputs, last_cell), gradient


@tf.function(jit_compile=True, reduce_retracing=False)
def _forward(drive: tf.Tensor, kernel: tf.Tensor, output: tf.Tensor, cell: tf.Tensor) -> Tensors:
    steps = tf.shape(drive)[0]
    outputs, gates, cells_before = (tf.TensorArray(drive.dtype, steps) for _ in range(3))
    for t in tf.range(steps):
        sums = drive[t] + output @ kernel
        gates, cells_before = gates.write(t, sums), cells_before.write(t, cell)
        write, keep, news, show = _activate(sums)
        cell = keep * cell + write * news
        output = show * tf.tanh(cell)
        outputs = outputs.write(t, output)
    return outputs.stack(), cell, gates.stack(), cells_before.stack()


@tf.function(jit_compile=True, reduce_retracing=False)
def _backward(
    d_outputs: tf.Tensor, d_cell: tf.Tensor, transposed_kernel: tf.Tensor, gates: tf.Tensor, cells_before: tf.Tensor
) -> Tensors:
    steps = tf.shape(gates)[0]
    d_drive = tf.TensorArray(gates.dtype, steps)
    d_output = tf.zeros_like(d_cell)
    for back in tf.range(steps):
        t = steps - 1 - back
        write, keep, news, show = _activate(gates[t])
        squashed = tf.tanh(keep * cells_before[t] + write * news)
        d_output += d_outputs[t]
        d_cell += d_output * show * (1 - squashed**2)
        d_sums = tf.concat(
            [
                d_cell * news * write * (1 - write),
                d_cell * cells_before[t] * keep * (1 - keep),
                d_cell * write * (1 - news**2),
                d_output * squashed * show * (1 - show),
            ],
            axis=-1,
        )
        d_drive = d_drive.write(t, d_sums)
        d_output, d_cell = d_sums @ transposed_kernel, d_cell * keep
    return d_drive.stack(), d_output, d_cell


def _activate(sums: tf.Tensor) -> Tensors:
    write, keep, news, show = tf.split(sums, 4, axis=-1)
    return tf.sigmoid(write), tf.sigmoid(keep), tf.tanh(news), tf.sigmoid(show)
