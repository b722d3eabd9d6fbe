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

from .draws import first_draws
from .side_by_side import usable_cores

Example = dict[str, np.ndarray]
Uniform = Callable[[int], np.ndarray]  # from a count to that many numbers for each example of a batch, from 0 to 1
# Examples are sorted by length within buckets of this many batches: little padding, and still new batches each epoch.
BATCHES_PER_BUCKET = 32
MAX_LOADER_THREADS = 8


@dataclass(frozen=True)
class SampleContext:
    """What the training stream knows each time that it loads an example."""

    seed: tuple[int, ...]
    epoch: int  # passes over the data before this one

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """For this sample's augmentation alone."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Examples:
    """One split of the data, loaded on demand.

    Attributes:
        load: Gives an example by its index, with a `SampleContext` in training and None in evaluation. Several threads
            may call it at once, so it must change no shared state, and draw only from the context's generator.
        lengths: If given, examples of similar length share a batch.
        ragged: Fields whose last axis varies, each with the multiple to which zeros pad it.
        augment: Varies a whole training batch at once. It gets the batch, and the first draws of each generator.
    """

    count: int
    load: Callable[[int, SampleContext | None], Example]
    lengths: np.ndarray | None = None
    ragged: dict[str, int] = field(default_factory=dict)
    augment: Callable[[Example, Uniform], Example] | None = None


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
        return self.read(threads=1)

    def read(self, threads: int) -> Iterator[Example]:
        return map(ReadAhead(self, threads), itertools.count() if self.length is None else range(self.length))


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

    def load(step: int, slots: list[int]) -> Example:
        epoch, row = divmod(step, steps_per_pass)
        indexes = indexes_of(epoch)[row].tolist()
        seeds = [(seed, 1, step, slot) for slot in slots]
        rows = [examples.load(indexes[slot], SampleContext(own, epoch)) for slot, own in zip(slots, seeds, strict=True)]
        batch = _stack_rows(rows, examples)
        return examples.augment(batch, functools.partial(first_draws, np.array(seeds))) if examples.augment else batch

    return functools.partial(_build_batch, load, batch_size, math.inf, shard)


def evaluation_stream(examples: Examples, batch_size: int, shard: Shard = UNSHARDED) -> Stream:
    """Every example once, shortest first if they have lengths. The field "index" says which each one is."""
    order = np.arange(examples.count) if examples.lengths is None else np.argsort(examples.lengths, kind="stable")

    def load(step: int, slots: list[int]) -> Example:
        indexes = order[step * batch_size :][slots].astype(np.int64)
        return _stack_rows([examples.load(index, None) for index in indexes.tolist()], examples) | {"index": indexes}

    batch_at = functools.partial(_build_batch, load, batch_size, examples.count, shard)
    return Stream(batch_at, math.ceil(examples.count / batch_size) * len(shard.replicas), examples.ragged)


def loader_threads(has_gpu: bool) -> int:
    """How many batches are built at once. Without a GPU, the model needs most of the cores itself."""
    cores = usable_cores()
    spare = cores // 2 if has_gpu else cores // 8
    return min(max(spare, 1), MAX_LOADER_THREADS)


def _build_batch(
    load: Callable[[int, list[int]], Example], batch_size: int, total: float, shard: Shard, position: int
) -> Example:
    """One replica's part of a step's batch. Copies with a "weight" of 0 fill it where the `total` examples run out."""
    step, local_replica = divmod(position, len(shard.replicas))
    size = math.ceil(batch_size / shard.num_replicas)
    slots = np.arange(size) + shard.replicas[local_replica] * size
    is_real = slots < min(batch_size, total - step * batch_size)
    real = slots[is_real].tolist() or [0]
    return load(step, real + real[-1:] * (size - len(real))) | {"weight": is_real.astype(np.float32)}


def _stack_rows(rows: Sequence[Example], examples: Examples) -> Example:
    return {name: _stack([row[name] for row in rows], examples.ragged.get(name)) for name in rows[0]}


def _stack(arrays: Sequence[np.ndarray], multiple: int | None) -> np.ndarray:
    """With `multiple`, zeros pad the last axis to a multiple of it."""
    if multiple is None:
        return np.array(arrays)  # which is quicker than `np.stack`
    length = math.ceil(max(1, *(array.shape[-1] for array in arrays)) / multiple) * multiple
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], length), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return stacked
