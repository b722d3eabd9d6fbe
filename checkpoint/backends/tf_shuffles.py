"""Reads and sets how far a `tf.data` shuffle has advanced, so that the next pass gets the order of any epoch.

A shuffle has a seed generator, from which each new iterator draws. TensorFlow shows that generator's count only in an
iterator's checkpoint, which also holds the whole buffer and leaves out shuffles that have not begun or have ended.
So the count is read and set through a stand-in: a shuffle of one element that shares the generator.
"""

import functools
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto, VariantTensorDataProto

from ..memory import PerObject

COUNT_KEY = "epoch_num_random_samples"
SEEDS_AN_ITERATOR = 2
IGNORE_EXTERNAL_STATE = 1  # Python functions and variables, which the caller keeps itself
_found: PerObject["SeedGenerator"] = PerObject()  # by stage
_dead_generators: set[str] = set()  # the names of generators that are no longer in use


class SeedGenerator:
    """The seed generator behind a resource handle. No other thread may begin a pass while it is read or set."""

    def __init__(self, probe: tf.data.Dataset) -> None:
        self._probe_dataset = probe

    @property
    def count(self) -> int:
        iterator = iter(self._probe_dataset)
        checkpoint = _Checkpoint(iterator)
        count = checkpoint.count - SEEDS_AN_ITERATOR
        checkpoint.restore(iterator, count)  # takes back what this iterator drew
        return count

    @count.setter
    def count(self, count: int) -> None:
        iterator = iter(self._probe_dataset)
        _Checkpoint(iterator).restore(iterator, count)


def is_reshuffled(dataset: tf.data.Dataset) -> bool:
    """Whether this stage of a pipeline has a seed generator that advances."""
    return any(vars(dataset).get(flag) for flag in ("_reshuffle_each_iteration", "_rerandomize"))


def find_seed_generators(stages: list[tf.data.Dataset]) -> list[SeedGenerator] | None:
    """The generator of each stage that `is_reshuffled`, or None if one cannot be reached."""
    if stages and not _counts_can_be_set():
        return None
    found = [_found.get(stage) or _search(stage) for stage in stages]
    return [generator for generator in found if generator] if all(found) else None


def save_iterator(iterator: tf.data.Iterator) -> tf.Tensor:
    return tf.raw_ops.SerializeIterator(
        resource_handle=iterator._iterator_resource, external_state_policy=IGNORE_EXTERNAL_STATE
    )


def restore_iterator(iterator: tf.data.Iterator, parts: tf.Tensor) -> None:
    tf.raw_ops.DeserializeIterator(resource_handle=iterator._iterator_resource, serialized=parts)


class _Checkpoint:
    """A stand-in iterator's checkpoint. It is a list of parts, each with its keys and their compressed values."""

    def __init__(self, iterator: tf.data.Iterator) -> None:
        self._parts = [_decode_part(part) for part in tf.unstack(save_iterator(iterator))]
        (self._part,) = (part for part in self._parts if COUNT_KEY.encode() in part.metadata)
        _, *keys = self._part.metadata.decode().split("@@")
        compressed = tf.io.parse_tensor(self._part.tensors[0].SerializeToString(), tf.variant)
        self._values = tf.raw_ops.UncompressElement(
            compressed=compressed, output_types=[tf.int64] * len(keys), output_shapes=[[]] * len(keys)
        )
        self._index = keys.index(COUNT_KEY)
        self.count = int(self._values[self._index])

    def restore(self, iterator: tf.data.Iterator, count: int) -> None:
        self._values[self._index] = tf.constant(count, tf.int64)
        compressed = tf.raw_ops.CompressElement(components=self._values)
        self._part.tensors[0].ParseFromString(tf.io.serialize_tensor(compressed).numpy())
        shape = tf.TensorShape([len(self._parts)]).as_proto()
        parts = TensorProto(dtype=tf.variant.as_datatype_enum, tensor_shape=shape, variant_val=self._parts)
        restore_iterator(iterator, tf.io.parse_tensor(parts.SerializeToString(), tf.variant))


def _decode_part(part: tf.Tensor) -> VariantTensorDataProto:
    content = TensorProto.FromString(tf.io.serialize_tensor(part).numpy()).tensor_content
    start = next(index for index, byte in enumerate(content) if byte < 128) + 1  # after its length, a varint
    return VariantTensorDataProto.FromString(content[start:])


def _search(stage: tf.data.Dataset) -> SeedGenerator | None:
    """Tries the generators that are in use, newest first, for the one that advances when the stage is iterated.

    A data set shows its handle only in its graph, which holds a copy of all the data. But handles are numbered.
    """
    example = _random_numbers() if "_rerandomize" in vars(stage) else _shuffled_element()
    for tries, generator in enumerate(_generators_before(example), 1):
        before = generator.count
        iter(stage)
        if generator.count != before:
            generator.count -= tries * SEEDS_AN_ITERATOR
            return _found.set(stage, generator)
    return None


def _generators_before(newest: tf.data.Dataset) -> Iterator[SeedGenerator]:
    """Those that the same operation made before this data set's, and that are still in use."""
    handle = _handle_of(newest)
    prefix, _, count = handle.resource_handle_val[0].name.rpartition("_")
    for name in (f"{prefix}_{number}" for number in reversed(range(int(count)))):
        if name not in _dead_generators:
            handle.resource_handle_val[0].name = name
            probe = _probe_dataset(handle)
            taken = _handle_of(probe).resource_handle_val[0].name
            if taken == name:
                yield SeedGenerator(probe)
            else:  # the stand-in has made a generator of its own, which later searches need not try either
                _dead_generators.update((name, taken))


def _handle_of(dataset: tf.data.Dataset) -> TensorProto:
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    (constant,) = (node for node in graph.node if node.attr["dtype"].type == tf.resource.as_datatype_enum)
    return constant.attr["value"].tensor


def _probe_dataset(handle: TensorProto) -> tf.data.Dataset:
    return _shuffled_element(tf.io.parse_tensor(handle.SerializeToString(), tf.resource))


def _shuffled_element(handle: tf.Tensor | None = None) -> tf.data.Dataset:
    element = tf.data.Dataset.range(1)
    variant = tf.raw_ops.ShuffleDatasetV3(
        input_dataset=tf.data.experimental.to_variant(element),
        buffer_size=1,
        seed=1,
        seed2=1,
        seed_generator=tf.raw_ops.DummySeedGenerator() if handle is None else handle,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(variant, element.element_spec)


def _random_numbers() -> tf.data.Dataset:
    return tf.data.Dataset.random(seed=1, rerandomize_each_iteration=True)


@functools.cache
def _counts_can_be_set() -> bool:
    """Tries all of this on a data set of our own first: a failure on the user's would change their order."""
    try:
        dataset = tf.data.Dataset.range(20).shuffle(20, seed=1)
        generator = SeedGenerator(_probe_dataset(_handle_of(dataset)))
        count = generator.count
        first, second = (list(dataset.as_numpy_iterator()) for _ in range(2))
        generator.count = count
        return count == 0 and first != second and first == list(dataset.as_numpy_iterator())
    except Exception:
        return False
