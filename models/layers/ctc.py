"""Connectionist temporal classification (Graves et al., 2006): the loss, and the errors of the likeliest path.

Logits are (batch, frames, classes), and the last class is the blank. Labels are (batch, longest). `frames` and
`lengths` are the true lengths of each.
"""

import itertools

import numpy as np
from keras import ops

from ..backends import Tensor, backend
from .tensors import sequence_mask
from .tuning import is_tuned

IMPOSSIBLE = -1e30  # as a log probability; with minus infinity the gradients would be NaN


def ctc_loss(logits: Tensor, frames: Tensor, labels: Tensor, lengths: Tensor) -> Tensor:
    """Each sequence's negative log likelihood, by the forward algorithm."""
    if is_tuned():
        return backend.kernels.ctc_loss(logits, frames, labels, lengths)
    if backend.has_native_ctc(logits):
        return ops.ctc_loss(ops.maximum(labels, 0), logits, lengths, frames, mask_index=logits.shape[-1] - 1)
    batch, time, classes = ops.shape(logits)
    # A path's states are the label's characters, with a blank before, between and after them.
    blanks = ops.zeros_like(labels) + (classes - 1)
    states = ops.reshape(ops.stack([blanks, ops.maximum(labels, 0)], axis=2), [batch, -1])
    states = ops.concatenate([states, blanks[:, :1]], axis=1)
    skip_cost = ops.where(states != _shift(states, 2, classes - 1), 0.0, IMPOSSIBLE)  # a blank parts equal characters
    emitted = ops.take_along_axis(ops.log_softmax(logits), states[:, None], axis=2)  # (batch, frames, states)
    # After its last frame a sequence gives only blanks, so every whole path ends in the last state of its label.
    padding = ops.where(states == classes - 1, 0.0, IMPOSSIBLE)[:, None]
    emitted = ops.where(sequence_mask(frames, time, "bool")[..., None], emitted, padding)
    emitted = ops.concatenate([emitted, padding], axis=1)

    def step(paths: Tensor, emitted: Tensor) -> tuple[Tensor, Tensor]:
        arriving = ops.stack([paths, _shift(paths, 1, IMPOSSIBLE), _shift(paths, 2, IMPOSSIBLE) + skip_cost])
        return ops.logsumexp(arriving, axis=0) + emitted, emitted[:, 0]

    start = _shift(ops.zeros_like(skip_cost) + IMPOSSIBLE, 1, 0.0)
    paths, _ = backend.scan(step, start, ops.transpose(emitted, [1, 0, 2]))
    return -ops.take_along_axis(paths, 2 * lengths[:, None], axis=1)[:, 0]


def greedy_edits(logits: Tensor, frames: Tensor, labels: Tensor, lengths: Tensor) -> Tensor:
    """Levenshtein's distance from the text of each likeliest path to the label."""
    if is_tuned():
        return backend.kernels.greedy_edits(logits, frames, labels, lengths)
    best = backend.argmax(logits)
    is_read = (best != logits.shape[-1] - 1) & (best != _shift(best, 1, -1))
    read = ops.cast(is_read, "float32") * sequence_mask(frames, ops.shape(logits)[1])
    # A row has the distances from the label so far to the text up to each frame, less that text's length. An insertion
    # then costs nothing, and a running minimum finds them all at once.
    diagonal_costs = 1 - read * (1 + ops.cast(ops.transpose(labels)[..., None] == best, "float32"))

    def step(row: Tensor, diagonal_cost: Tensor) -> tuple[Tensor, Tensor]:
        later = ops.minimum(row[:, 1:] + 1, row[:, :-1] + diagonal_cost)
        row = backend.cummin(ops.concatenate([row[:, :1] + 1, later], axis=1))
        return row, row[:, -1]

    _, ends = backend.scan(step, ops.pad(ops.zeros_like(read), [(0, 0), (1, 0)]), diagonal_costs)
    ends = ops.pad(ops.transpose(ends), [(0, 0), (1, 0)])
    return ops.take_along_axis(ends, lengths[:, None], axis=1)[:, 0] + ops.sum(read, axis=1)


def greedy_label(scores: np.ndarray) -> list[int]:
    """What the likeliest path through one sequence's (frames, classes) scores reads."""
    return [one for one, _ in itertools.groupby(scores.argmax(axis=1).tolist()) if one != scores.shape[1] - 1]


def _shift(rows: Tensor, places: int, filler: float) -> Tensor:
    return ops.pad(rows[:, :-places], [(0, 0), (places, 0)], constant_values=filler)
