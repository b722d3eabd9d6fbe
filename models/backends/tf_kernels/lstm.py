"""An LSTM that trains faster on a CPU."""

from collections.abc import Callable, Sequence

import tensorflow as tf

Tensors = tuple[tf.Tensor, ...]


def lstm(sequences: tf.Tensor, weights: Sequence[tf.Tensor], state: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """The (batch, time, units) outputs, and the last cell.

    Keras multiplies by the input kernel and adds up both kernels' gradients inside its time loop. Here those are three
    large products outside it, and XLA compiles what is left, once for each shape.
    """
    kernel, recurrent_kernel, bias = weights
    inputs = tf.transpose(sequences, [1, 0, 2])  # (time, batch, features)
    projected = tf.nn.bias_add(_as_matrix(inputs) @ kernel, bias)
    projected = tf.reshape(projected, [tf.shape(inputs)[0], tf.shape(inputs)[1], kernel.shape[1]])
    outputs, cell = _recurrence(projected, recurrent_kernel, *state)
    return tf.transpose(outputs, [1, 0, 2]), cell


def _as_matrix(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


def reverse_sequences(sequences: tf.Tensor, lengths: tf.Tensor, trains_on_cpu: bool) -> tf.Tensor:
    """`tf.reverse_sequence` moves one number at a time, and this a whole step's features."""
    if not trains_on_cpu:
        return tf.reverse_sequence(sequences, lengths, 1, 0)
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
