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
class SampleContext:
    """One visit of the training stream to an example."""

    rng: np.random.Generator  # this visit's own, for augmentation
    epoch: int  # passes over the data before this one


@dataclass(frozen=True)
class Examples:
    """One split of the data, read on demand.

    Attributes:
        load: Gives an example by its index, with a `SampleContext` in training and None in evaluation.
        lengths: Where given, examples of like length share a batch.
        ragged: Fields whose last axis varies, each with the multiple to which zeros pad it.
    """

    count: int
    load: Callable[[int, SampleContext | None], Example]
    lengths: np.ndarray | None = None
    ragged: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Shard:
    """The replicas that one process feeds, out of how many."""

    replicas: range = range(1)
    num_replicas: int = 1


UNSHARDED = Shard()


def training_stream(
    examples: Examples, batch_size: int, seed: int, start: int = 0, shard: Shard = UNSHARDED
) -> tf.data.Dataset:
    """Batches `start`, `start + 1` and so on without end, in a new order on each pass over the examples."""
    first = start * len(shard.replicas)
    return _dataset(
        training_batches(examples, batch_size, seed, shard), examples, shard, first, tf.data.Dataset.counter(first)
    )


def training_batches(
    examples: Examples, batch_size: int, seed: int, shard: Shard = UNSHARDED
) -> Callable[[int], Example]:
    """The function from a place in the training stream to its batch."""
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
        context = SampleContext(np.random.default_rng([seed, 1, step, slot]), epoch)
        return examples.load(int(batches_of(epoch)[row, slot]), context)

    return functools.partial(_assemble, examples, load, batch_size, math.inf, shard)


def evaluation_stream(examples: Examples, batch_size: int, shard: Shard = UNSHARDED) -> tf.data.Dataset:
    """Every example once. The field "index" says which, as they come shortest first where they have lengths."""
    order = np.arange(examples.count) if examples.lengths is None else np.argsort(examples.lengths, kind="stable")

    def load(step: int, slot: int) -> Example:
        index = order[step * batch_size + slot]
        return examples.load(int(index), None) | {"index": np.asarray(index, np.int64)}

    places = tf.data.Dataset.range(math.ceil(examples.count / batch_size) * len(shard.replicas))
    return _dataset(
        functools.partial(_assemble, examples, load, batch_size, examples.count, shard), examples, shard, 0, places
    )


def _assemble(
    examples: Examples, load: Callable[[int, int], Example], batch_size: int, total: float, shard: Shard, place: int
) -> Example:
    """Each step has one batch for each of this process's replicas. Copies of weight 0 fill a short one."""
    size, (step, nth) = math.ceil(batch_size / shard.num_replicas), divmod(place, len(shard.replicas))
    slots = np.arange(size) + shard.replicas[nth] * size
    real = slots < min(batch_size, total - step * batch_size)
    rows = [load(step, int(slot)) for slot in slots[real]] or [load(step, 0)]
    rows += rows[-1:] * (size - len(rows))
    fields = {name: _stack([row[name] for row in rows], examples.ragged.get(name)) for name in rows[0]}
    return fields | {"weight": real.astype(np.float32)}


def _dataset(
    batch_at: Callable[[int], Example], examples: Examples, shard: Shard, first: int, places: tf.data.Dataset
) -> tf.data.Dataset:
    like = batch_at(first)
    shapes = {
        name: [*value.shape[:-1], None] if name in examples.ragged else value.shape for name, value in like.items()
    }
    kinds = [value.dtype for value in like.values()]

    def as_tensors(place: tf.Tensor) -> dict[str, tf.Tensor]:
        fields = tf.numpy_function(lambda place: list(batch_at(int(place)).values()), [place], kinds, stateful=False)
        return {name: tf.ensure_shape(value, shapes[name]) for name, value in zip(shapes, fields, strict=True)}

    return places.map(tf.autograph.experimental.do_not_convert(as_tensors)).prefetch(2 * len(shard.replicas))


def _stack(arrays: Sequence[np.ndarray], multiple: int | None) -> np.ndarray:
    if multiple is None:
        return np.stack(arrays)
    length = math.ceil(max(1, *(array.shape[-1] for array in arrays)) / multiple) * multiple
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], length), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return stacked
