"""Connectionist temporal classification (Graves et al., 2006): the loss and the decoders.

Logits are (batch, frames, classes), and the last class is the blank. `frames` is each sequence's true length.
"""

from collections.abc import Callable

import numpy as np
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


def greedy_decode(logits: tf.Tensor, frames: tf.Tensor) -> tf.SparseTensor:
    """The labels of the likeliest path."""
    (labels,), _ = tf.nn.ctc_greedy_decoder(tf.transpose(tf.nn.log_softmax(logits), [1, 0, 2]), frames)
    return tf.cast(labels, tf.int32)


def to_sparse(labels: tf.Tensor, lengths: tf.Tensor) -> tf.SparseTensor:
    indices = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]))
    return tf.SparseTensor(indices, tf.gather_nd(labels, indices), tf.shape(labels, tf.int64))


def beam_search(log_probs: np.ndarray, beam_width: int) -> list[int]:
    """The likeliest label that prefix beam search finds in one sequence's (frames, classes) log probabilities.

    TensorFlow's decoder keeps a node for every class after every prefix, which takes gigabytes for thousands of
    classes. Only a frame's `beam_width + 1` likeliest classes can bring a new prefix into the beam, so it tries those.
    """
    blank = log_probs.shape[1] - 1
    tree = _PrefixTree(blank)
    beam = [_PrefixTree.ROOT]
    # For each prefix in the beam, the log probability of its paths that end in a blank, and in its last class.
    in_blank = np.array([0.0])
    in_class = np.array([-np.inf])
    for frame in log_probs:
        last = np.array([tree.last_class[prefix] for prefix in beam])
        total = np.logaddexp(in_blank, in_class)
        classes = _largest(frame[:blank], beam_width + 1)
        # (beam, classes). The same class again makes a longer prefix only after a blank.
        extended = np.where(last[:, None] == classes, in_blank[:, None], total[:, None]) + frame[classes]
        kept_in_class = in_class + frame[last]

        # An extension that is in the beam already adds to that entry.
        rows = {prefix: row for row, prefix in enumerate(beam)}
        columns = {index: column for column, index in enumerate(classes.tolist())}
        for row, prefix in enumerate(beam):
            parent = rows.get(tree.parent[prefix])
            if parent is not None:
                before = in_blank[parent] if last[parent] == last[row] else total[parent]
                kept_in_class[row] = np.logaddexp(kept_in_class[row], before + frame[last[row]])
                if last[row] in columns:
                    extended[parent, columns[last[row]]] = -np.inf

        # The candidates are the beam's prefixes, followed by their extensions.
        in_blank = np.concatenate([total + frame[blank], np.full(extended.size, -np.inf)])
        in_class = np.concatenate([kept_in_class, extended.ravel()])
        scores = np.concatenate([np.logaddexp(total + frame[blank], kept_in_class), extended.ravel()])
        best = _largest(scores, beam_width)
        best = best[scores[best] != -np.inf]
        in_blank = in_blank[best]
        in_class = in_class[best]
        next_beam = []
        for candidate in best.tolist():
            row, column = divmod(candidate - len(beam), len(classes))
            next_beam.append(beam[candidate] if row < 0 else tree.child(beam[row], int(classes[column])))
        beam = next_beam
    return tree.label(beam[int(np.logaddexp(in_blank, in_class).argmax())])


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indexes of the `count` largest values, in no order."""
    return np.argpartition(-values, min(count, len(values)) - 1)[:count]


class _PrefixTree:
    """Numbers the prefixes that a search meets, so that each is stored as its parent and its last class."""

    ROOT = 0  # the empty prefix

    def __init__(self, blank: int) -> None:
        self.parent = [-1]
        self.last_class = [blank]
        self._children: dict[tuple[int, int], int] = {}

    def child(self, prefix: int, next_class: int) -> int:
        if (prefix, next_class) not in self._children:
            self._children[prefix, next_class] = len(self.parent)
            self.parent.append(prefix)
            self.last_class.append(next_class)
        return self._children[prefix, next_class]

    def label(self, prefix: int) -> list[int]:
        classes = []
        while prefix != self.ROOT:
            classes.append(self.last_class[prefix])
            prefix = self.parent[prefix]
        return classes[::-1]
