"""The batch stream of every task. Batch t, augmentation included, is a pure function of the seed and t."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

Example = dict[str, np.ndarray]
SORTED_BATCHES = 32  # batches' worth of examples sorted by length at a time: little padding, yet new company each epoch


@dataclass(frozen=True)
class Draw:
    """One visit of the training stream to an example."""

    rng: np.random.Generator  # this visit's own, for augmentation
    epoch: int  # passes over the data before this one


@dataclass(frozen=True)
class Examples:
    """One split of the data, read on demand.

    Attributes:
        load: Gives an example by its index, with a `Draw` in training and None in evaluation.
        lengths: Where given, examples of like length share a batch.
        ragged: Fields whose last axis varies, each with the multiple to which zeros pad it.
    """

    count: int
    load: Callable[[int, Draw | None], Example]
    lengths: np.ndarray | None = None
    ragged: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Share:
    """The replicas that one process feeds, out of how many."""

    replicas: range = range(1)
    of: int = 1


def training_stream(
    examples: Examples, batch_size: int, seed: int, start: int = 0, share: Share | None = None
) -> tf.data.Dataset:
    """Batches `start`, `start + 1` and so on without end, in a new order on each pass over the examples."""
    steps_per_pass = math.ceil(examples.count / batch_size)

    @functools.lru_cache(maxsize=2)
    def batches_of(epoch: int) -> np.ndarray:
        rng = np.random.default_rng([seed, 0, epoch])
        order = np.resize(rng.permutation(examples.count), steps_per_pass * batch_size)  # fills the last batch
        if examples.lengths is not None:
            pools = np.arange(len(order)) // (SORTED_BATCHES * batch_size)
            order = order[np.lexsort((examples.lengths[order], pools))]
        return rng.permutation(order.reshape(steps_per_pass, batch_size))

    def load(step: int, slot: int) -> Example:
        epoch, row = divmod(step, steps_per_pass)
        draw = Draw(np.random.default_rng([seed, 1, step, slot]), epoch)
        return examples.load(int(batches_of(epoch)[row, slot]), draw)

    return _batches(examples, load, lambda _: batch_size, batch_size, start, None, share or Share())


def evaluation_stream(examples: Examples, batch_size: int, share: Share | None = None) -> tf.data.Dataset:
    """Every example once. The field "index" says which, as they come shortest first where they have lengths."""
    order = np.arange(examples.count) if examples.lengths is None else np.argsort(examples.lengths, kind="stable")

    def load(step: int, slot: int) -> Example:
        index = order[step * batch_size + slot]
        return examples.load(int(index), None) | {"index": np.asarray(index, np.int64)}

    def filled(step: int) -> int:
        return min(batch_size, examples.count - step * batch_size)

    return _batches(examples, load, filled, batch_size, 0, math.ceil(examples.count / batch_size), share or Share())


def _batches(
    examples: Examples,
    load: Callable[[int, int], Example],
    filled: Callable[[int], int],
    batch_size: int,
    start: int,
    stop: int | None,
    share: Share,
) -> tf.data.Dataset:
    """For each step, one batch for each of this process's replicas. Copies of weight 0 fill a short one."""
    size, local = math.ceil(batch_size / share.of), len(share.replicas)
    first = load(start, 0) | {"weight": np.ones((), np.float32)}
    shapes = {name: [size, *value.shape] for name, value in first.items()}
    for name in examples.ragged:
        shapes[name][-1] = None

    def assemble(position: np.ndarray) -> list[np.ndarray]:
        step, nth = divmod(int(position), local)
        slots = np.arange(size) + share.replicas[nth] * size
        real = slots < filled(step)
        rows = [load(step, int(slot)) for slot in slots[real]] or [load(step, 0)]
        rows += rows[-1:] * (size - len(rows))
        fields = [_stack([row[name] for row in rows], examples.ragged.get(name)) for name in rows[0]]
        return [*fields, real.astype(np.float32)]

    def batch_at(position: tf.Tensor) -> dict[str, tf.Tensor]:
        fields = tf.numpy_function(assemble, [position], [value.dtype for value in first.values()], stateful=False)
        return {name: tf.ensure_shape(value, shapes[name]) for name, value in zip(first, fields, strict=True)}

    positions = tf.data.Dataset.counter(start * local) if stop is None else tf.data.Dataset.range(stop * local)
    return positions.map(tf.autograph.experimental.do_not_convert(batch_at)).prefetch(2 * local)


def _stack(arrays: Sequence[np.ndarray], multiple: int | None) -> np.ndarray:
    if multiple is None:
        return np.stack(arrays)
    length = math.ceil(max(1, *(array.shape[-1] for array in arrays)) / multiple) * multiple
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], length), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return stacked
