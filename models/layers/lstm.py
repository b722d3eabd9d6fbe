"""Keras's LSTM, with each framework's fastest time loop."""

from typing import Any

import keras
from keras import ops

from ..backends import Tensor, backend
from ..stored_model import Weights, weights_of
from .tuning import is_tuned, is_tuned_for_cpu


class LSTM(keras.layers.LSTM):
    """An LSTM that returns sequences. It has the stock layer's weights and results."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, return_sequences=True, **kwargs)

    def inner_loop(self, sequences: Tensor, initial_state: Any, mask: Any, training: bool = False) -> Any:
        # On TensorFlow the stock loop is the one that has cuDNN, and that can be exported.
        if mask is not None or (backend.kernels and not is_tuned_for_cpu(training)):
            return super().inner_loop(sequences, initial_state, mask, training)
        weights = [ops.cast(weight, sequences.dtype) for weight in self.cell.weights]
        outputs, cell = backend.lstm(sequences, weights, initial_state)
        return outputs[:, -1], outputs, [outputs[:, -1], cell]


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

    def call(self, sequences: Tensor, lengths: Tensor | None = None, training: bool = False) -> Tensor:
        backwards = self.backwards(_reverse(sequences, lengths, training), training=training)
        forwards = self.forwards(sequences, training=training)
        return ops.concatenate([forwards, _reverse(backwards, lengths, training)], axis=-1)

    def compute_output_shape(self, sequences_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return *sequences_shape[:-1], 2 * self.forwards.units


def lstm_kernels(model: keras.Model) -> list[keras.Variable]:
    """The input and recurrent kernels of all its LSTMs."""
    return [weight for weight in model.trainable_weights if weight.ndim == 2 and "lstm_cell" in weight.path]


def _reverse(sequences: Tensor, lengths: Tensor | None, training: bool) -> Tensor:
    if lengths is None:
        return ops.flip(sequences, 1)
    if is_tuned():
        return backend.kernels.reverse_sequences(sequences, lengths, is_tuned_for_cpu(training))
    steps = ops.arange(ops.shape(sequences)[1])
    sources = ops.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
    return ops.take_along_axis(sequences, sources[..., None], axis=1)
