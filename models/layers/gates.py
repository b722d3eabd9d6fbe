"""The element-wise gates of the Video Pixel Network. XLA fuses each into a few passes over the map."""

from collections.abc import Callable

from keras import ops

from ..backends import Tensor
from .tuning import fused, is_tuned_for_cpu


def multiplicative_unit(h: Tensor, gate_inputs: Tensor, training: bool = False) -> Tensor:
    """The paper's gates, given the unit's input and its convolution."""
    if is_tuned_for_cpu(training):
        return ops.custom_gradient(_unit_with_gradient)(h, gate_inputs)
    return _unit(h, gate_inputs)


@fused
def conv_lstm_step(gate_inputs: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The LSTM's next output and cell, given the convolution of its input and last output."""
    input_gate, forget_gate, candidate, output_gate = ops.split(gate_inputs, 4, axis=-1)
    cell = ops.sigmoid(forget_gate + 1) * cell + ops.sigmoid(input_gate) * ops.tanh(candidate)
    return ops.sigmoid(output_gate) * ops.tanh(cell), cell


@fused
def _unit(h: Tensor, gate_inputs: Tensor) -> Tensor:
    g1, g2, g3, update = ops.split(gate_inputs, 4, axis=-1)
    return ops.sigmoid(g1) * ops.tanh(ops.sigmoid(g2) * h + ops.sigmoid(g3) * ops.tanh(update))


def _unit_with_gradient(h: Tensor, gate_inputs: Tensor) -> tuple[Tensor, Callable]:
    """Automatic differentiation would keep twice as many maps, and make a pass over them for each gate."""
    output, gates, candidate = _unit_forward(ops.stop_gradient(h), ops.stop_gradient(gate_inputs))
    return output, lambda upstream: _unit_backward(upstream, h, gates, candidate)


@fused
def _unit_forward(h: Tensor, gate_inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # All four activations are one tanh, since sigmoid(x) = tanh(x / 2) / 2 + 1 / 2.
    scale = ops.repeat(ops.array([0.5, 0.5, 0.5, 1], h.dtype), h.shape[-1])
    gates = ops.tanh(gate_inputs * scale) * scale + (1 - scale)
    g1, g2, g3, update = ops.split(gates, 4, axis=-1)
    candidate = ops.tanh(g2 * h + g3 * update)
    return g1 * candidate, gates, candidate


@fused
def _unit_backward(upstream: Tensor, h: Tensor, gates: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor]:
    g1, g2, g3, update = ops.split(gates, 4, axis=-1)
    d_sum = upstream * g1 * (1 - candidate * candidate)
    d_gate_inputs = [
        upstream * candidate * g1 * (1 - g1),
        d_sum * h * g2 * (1 - g2),
        d_sum * update * g3 * (1 - g3),
        d_sum * g3 * (1 - update * update),
    ]
    return d_sum * g2, ops.concatenate(d_gate_inputs, axis=-1)
