"""The element-wise gates of the Video Pixel Network. XLA fuses each into a few passes over the map."""

from collections.abc import Callable

import tensorflow as tf

from .tuning import is_tuned, is_tuned_for_cpu


def multiplicative_unit(h: tf.Tensor, gate_inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
    """The paper's gates, given the unit's input and its convolution."""
    if is_tuned_for_cpu(training):
        return _unit_with_gradient(h, gate_inputs)
    return (_fused_unit if is_tuned() else _unit)(h, gate_inputs)


def conv_lstm_step(gate_inputs: tf.Tensor, cell: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The LSTM's next output and cell, given the convolution of its input and last output."""
    return (_fused_lstm_step if is_tuned() else _lstm_step)(gate_inputs, cell)


def _lstm_step(gate_inputs: tf.Tensor, cell: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    input_gate, forget_gate, candidate, output_gate = tf.split(gate_inputs, 4, axis=-1)
    cell = tf.sigmoid(forget_gate + 1) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
    return tf.sigmoid(output_gate) * tf.tanh(cell), cell


def _unit(h: tf.Tensor, gate_inputs: tf.Tensor) -> tf.Tensor:
    g1, g2, g3, update = tf.split(gate_inputs, 4, axis=-1)
    return tf.sigmoid(g1) * tf.tanh(tf.sigmoid(g2) * h + tf.sigmoid(g3) * tf.tanh(update))


_fused = tf.function(jit_compile=True, autograph=False)
_fused_lstm_step = _fused(_lstm_step)
_fused_unit = _fused(_unit)


@tf.custom_gradient
def _unit_with_gradient(h: tf.Tensor, gate_inputs: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Automatic differentiation would keep twice as many maps, and make a pass over them for each gate."""
    output, gates, candidate = _unit_forward(tf.stop_gradient(h), tf.stop_gradient(gate_inputs))
    return output, lambda upstream: _unit_backward(upstream, h, gates, candidate)


@_fused
def _unit_forward(h: tf.Tensor, gate_inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    # All four activations are one tanh, since sigmoid(x) = tanh(x / 2) / 2 + 1 / 2.
    scale = tf.repeat(tf.constant([0.5, 0.5, 0.5, 1], h.dtype), h.shape[-1])
    gates = tf.tanh(gate_inputs * scale) * scale + (1 - scale)
    g1, g2, g3, update = tf.split(gates, 4, axis=-1)
    candidate = tf.tanh(g2 * h + g3 * update)
    return g1 * candidate, gates, candidate


@_fused
def _unit_backward(
    upstream: tf.Tensor, h: tf.Tensor, gates: tf.Tensor, candidate: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    g1, g2, g3, update = tf.split(gates, 4, axis=-1)
    d_sum = upstream * g1 * (1 - candidate * candidate)
    d_gate_inputs = [
        upstream * candidate * g1 * (1 - g1),
        d_sum * h * g2 * (1 - g2),
        d_sum * update * g3 * (1 - g3),
        d_sum * g3 * (1 - update * update),
    ]
    return d_sum * g2, tf.concat(d_gate_inputs, axis=-1)
