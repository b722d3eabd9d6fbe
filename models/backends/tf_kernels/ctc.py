"""What `layers/ctc.py` computes, through native kernels on sparse labels.

Logits are (batch, frames, classes), and the last class is the blank. `frames` is each sequence's true length.
"""

from collections.abc import Callable

import tensorflow as tf

# The loss's kernel works on probabilities, which underflow at about e^-87 in float32 and e^-708 in float64.
MAX_GAP_IN_FLOAT32 = 70.0  # between the logits of one frame
MAX_GAP_IN_FLOAT64 = 650.0


def ctc_loss(logits: tf.Tensor, frames: tf.Tensor, labels: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Each sequence's negative log likelihood, for (batch, longest) labels of the given lengths.

    It is exact while a frame's logits are within `MAX_GAP_IN_FLOAT64`, and beyond that a finite upper bound.
    """
    # The kernel refuses an empty label, so such a row is given one class here and its true loss below.
    non_empty = to_sparse(tf.pad(tf.maximum(labels, 0), [[0, 0], [0, 1]]), tf.maximum(lengths, 1))
    inputs = tf.transpose(logits, [1, 0, 2])  # (frames, batch, classes)

    @tf.custom_gradient
    def negative_log_likelihood(inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        losses, gradients = tf.cond(
            tf.reduce_max(tf.reduce_max(inputs, axis=-1) - tf.reduce_min(inputs, axis=-1)) > MAX_GAP_IN_FLOAT32,
            lambda: _run_kernel_on_wide_gaps(inputs, frames, non_empty),
            lambda: _run_kernel(inputs, frames, non_empty),
        )
        return losses, lambda upstream: upstream[:, None] * gradients

    blank_log_probs = tf.nn.log_softmax(tf.stop_gradient(logits))[..., -1]
    blank_log_probs *= tf.sequence_mask(frames, tf.shape(logits)[1], tf.float32)
    return tf.where(lengths > 0, negative_log_likelihood(inputs), -tf.reduce_sum(blank_log_probs, axis=1))


def _run_kernel(inputs: tf.Tensor, frames: tf.Tensor, labels: tf.SparseTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The losses and their gradients."""
    # On a GPU, `tf.nn.ctc_loss` would take cuDNN's kernel, whose gradient ignores the lengths and whose labels must be
    # shorter than 256. This takes TensorFlow's own on every device.
    losses, gradients = tf.raw_ops.CTCLoss(
        inputs=inputs, labels_indices=labels.indices, labels_values=labels.values, sequence_length=frames
    )
    return losses, gradients


def _run_kernel_on_wide_gaps(
    inputs: tf.Tensor, frames: tf.Tensor, labels: tf.SparseTensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """In float64, which is slower. Logits too low even for that are lifted, and the loss is extrapolated back."""
    inputs = tf.cast(inputs, tf.float64)
    inputs -= tf.reduce_max(inputs, axis=-1, keepdims=True)
    lifted = tf.maximum(inputs, -MAX_GAP_IN_FLOAT64)
    losses, gradients = _run_kernel(lifted, frames, labels)
    losses += tf.reduce_sum(gradients * (inputs - lifted), axis=[0, 2])
    return tf.cast(losses, tf.float32), tf.cast(gradients, tf.float32)


def greedy_edits(logits: tf.Tensor, frames: tf.Tensor, labels: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    decoded = greedy_decode(tf.stop_gradient(logits), frames)
    return tf.reshape(tf.edit_distance(decoded, to_sparse(labels, lengths), normalize=False), [-1])


def greedy_decode(logits: tf.Tensor, frames: tf.Tensor) -> tf.SparseTensor:
    """The labels of the likeliest path."""
    (labels,), _ = tf.nn.ctc_greedy_decoder(tf.transpose(tf.nn.log_softmax(logits), [1, 0, 2]), frames)
    return tf.cast(labels, tf.int32)


def to_sparse(labels: tf.Tensor, lengths: tf.Tensor) -> tf.SparseTensor:
    indices = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]))
    return tf.SparseTensor(indices, tf.gather_nd(labels, indices), tf.shape(labels, tf.int64))
