"""The batch stream of every task. Batch t, augmentation included, is a pure function of the seed and t.

So a run can resume at any step without replaying its input, and several threads can build batches side by side.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from .side_by_side import usable_cores

Example = dict[str, np.ndarray]
# Examples are sorted by length within buckets of this many batches: little padding, and still new batches each epoch.
BATCHES_PER_BUCKET = 32
MAX_LOADER_THREADS = 8


@dataclass(frozen=True)
class SampleContext:
    """What the training stream knows each time that it loads an example."""

    rng: np.random.Generator  # for this sample's augmentation alone
    epoch: int  # passes over the data before this one


@dataclass(frozen=True)
class Examples:
    """One split of the data, loaded on demand.

    Attributes:
        load: Gives an example by its index, with a `SampleContext` in training and None in evaluation. Several threads
            may call it at once, so it must change no shared state, and draw only from the context's generator.
        lengths: If given, examples of similar length share a batch.
        ragged: Fields whose last axis varies, each with the multiple to which zeros pad it.
    """

    count: int
    load: Callable[[int, SampleContext | None], Example]
    lengths: np.ndarray | None = None
    ragged: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Shard:
    """The replicas that one process feeds, out of how many. Its stream has a batch for each of them at every step."""

    replicas: range = range(1)
    num_replicas: int = 1


UNSHARDED = Shard()


@dataclass(frozen=True)
class Stream:
    """Batches by their position. `length` is None where they never end."""

    batch_at: Callable[[int], Example]
    length: int | None
    ragged: Collection[str]

    def __iter__(self) -> Iterator[Example]:
        return map(ReadAhead(self, 1), itertools.count() if self.length is None else range(self.length))


class ReadAhead:
    """Gives a stream's batches by their position, while threads build those that come next."""

    def __init__(self, stream: Stream, threads: int) -> None:
        self._stream = stream
        self._ahead = threads + 1
        self._pool = ThreadPoolExecutor(threads, "reprise-load")
        self._begun: dict[int, Future[Example]] = {}

    def __call__(self, position: int) -> Example:
        wanted = range(position, position + 1 + self._ahead)
        self._begun = {
            at: self._begun.get(at) or self._pool.submit(self._stream.batch_at, at)
            for at in wanted
            if self._stream.length is None or at < self._stream.length
        }
        return self._begun.pop(position).result()


def training_stream(examples: Examples, batch_size: int, seed: int, start: int = 0, shard: Shard = UNSHARDED) -> Stream:
    """The batches of step `start`, `start + 1` and so on without end, in a new order on each pass over the examples."""
    batch_at = training_batches(examples, batch_size, seed, shard)
    first = start * len(shard.replicas)
    return Stream(lambda position: batch_at(first + position), None, examples.ragged)


def training_batches(
    examples: Examples, batch_size: int, seed: int, shard: Shard = UNSHARDED
) -> Callable[[int], Example]:
    """The function from a position in the training stream to its batch."""
    steps_per_pass = math.ceil(examples.count / batch_size)

    @functools.lru_cache(maxsize=2)
    def indexes_of(epoch: int) -> np.ndarray:
        """(steps_per_pass, batch_size)"""
        rng = np.random.default_rng([seed, 0, epoch])
        order = np.resize(rng.permutation(examples.count), steps_per_pass * batch_size)  # fills the last batch
        if examples.lengths is not None:
            buckets = np.arange(len(order)) // (BATCHES_PER_BUCKET * batch_size)
            order = order[np.lexsort((examples.lengths[order], buckets))]
        return rng.permutation(order.reshape(steps_per_pass, batch_size))

    def load(step: int, slot: int) -> Example:
        epoch, row = divmod(step, steps_per_pass)
        context = SampleContext(np.random.default_rng([seed, 1, step, slot]), epoch)
        return examples.load(int(indexes_of(epoch)[row, slot]), context)

    return functools.partial(_build_batch, examples, load, batch_size, math.inf, shard)


def evaluation_stream(examples: Examples, batch_size: int, shard: Shard = UNSHARDED) -> Stream:
    """Every example once, shortest first if they have lengths. The field "index" says which each one is."""
    order = np.arange(examples.count) if examples.lengths is None else np.argsort(examples.lengths, kind="stable")

    def load(step: int, slot: int) -> Example:
        index = order[step * batch_size + slot]
        return examples.load(int(index), None) | {"index": np.asarray(index, np.int64)}

    batch_at = functools.partial(_build_batch, examples, load, batch_size, examples.count, shard)
    return Stream(batch_at, math.ceil(examples.count / batch_size) * len(shard.replicas), examples.ragged)


def loader_threads(has_gpu: bool) -> int:
    """How many batches are built at once. Without a GPU, the model needs most of the cores itself."""
    cores = usable_cores()
    spare = cores // 2 if has_gpu else cores // 8
    return min(max(spare, 1), MAX_LOADER_THREADS)


def _build_batch(
    examples: Examples, load: Callable[[int, int], Example], batch_size: int, total: float, shard: Shard, position: int
) -> Example:
    """One replica's part of a step's batch. Copies with a "weight" of 0 fill it where the `total` examples run out."""
    step, local_replica = divmod(position, len(shard.replicas))
    size = math.ceil(batch_size / shard.num_replicas)
    slots = np.arange(size) + shard.replicas[local_replica] * size
    is_real = slots < min(batch_size, total - step * batch_size)
    rows = [load(step, int(slot)) for slot in slots[is_real]] or [load(step, 0)]
    rows += rows[-1:] * (size - len(rows))
    fields = {name: _stack([row[name] for row in rows], examples.ragged.get(name)) for name in rows[0]}
    return fields | {"weight": is_real.astype(np.float32)}


def _stack(arrays: Sequence[np.ndarray], multiple: int | None) -> np.ndarray:
    """With `multiple`, zeros pad the last axis to a multiple of it."""
    if multiple is None:
        return np.stack(arrays)
    length = math.ceil(max(1, *(array.shape[-1] for array in arrays)) / multiple) * multiple
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], length), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return stacked
