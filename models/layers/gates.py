"""The element-wise gates of the Video Pixel Network. XLA fuses each into a few passes over the map."""

from keras import ops

from ..backends import Tensor
from .tuning import fused


@fused
def conv_lstm_step(gate_inputs: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The LSTM's next output and cell, given the convolution of its input and last output."""
    input_gate, forget_gate, candidate, output_gate = ops.split(gate_inputs, 4, axis=-1)
    cell = ops.sigmoid(forget_gate + 1) * cell + ops.sigmoid(input_gate) * ops.tanh(candidate)
    return ops.sigmoid(output_gate) * ops.tanh(cell), cell


@fused
def multiplicative_unit(h: Tensor, gate_inputs: Tensor) -> Tensor:
    """The paper's gates, given the unit's input and its convolution."""
    g1, g2, g3, update = ops.split(gate_inputs, 4, axis=-1)
    return ops.sigmoid(g1) * ops.tanh(ops.sigmoid(g2) * h + ops.sigmoid(g3) * ops.tanh(update))
