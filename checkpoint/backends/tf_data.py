"""What is particular to a `tf.data` pipeline as the input, on any backend."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import config

from . import tf_shuffles
from .tf_graphs import nodes_of, stateful_random_ops

# Stages that begin passes over their own inputs at any time, in a background thread.
BEGINS_PASSES = ("_RepeatDataset", "_ConcatenateDataset", "_DirectedInterleaveDataset")


class Pipeline:
    """It holds none of the stages, so that it can be kept for as long as they live.

    Args:
        stages: Every `Dataset` that the input is made of, those that its functions close over too.

    Attributes:
        shuffles: The seed generators, or None if they cannot be reached.
        is_quiet: No shuffle advances within a pass once it has given a batch, so they can be read then.
        is_unseeded: It shuffles or draws otherwise in each process.
        has_cache: What later passes give was decided in the first.
    """

    def __init__(self, stages: Sequence[tf.data.Dataset]) -> None:
        kinds = {type(stage).__name__ for stage in stages}
        self.shuffles = tf_shuffles.find_seed_generators([one for one in stages if tf_shuffles.is_reshuffled(one)])
        is_nested = len(stages) > len(_upstream_of(stages[0]))
        self.is_quiet = not self.shuffles or not (is_nested or kinds & set(BEGINS_PASSES))
        self.has_cache = any("Cache" in kind for kind in kinds)
        nodes = {id(stage): _nodes_in_functions_of(stage) for stage in stages}
        random_ops = stateful_random_ops(node for some in nodes.values() for node in some)
        # A random operation starts anew with each iterator, and no checkpoint of one holds where it had got to.
        self._can_save_iterator = not random_ops
        seeds = [(node.attr["seed"].i, node.attr["seed2"].i) for node in random_ops]
        seeds += [(int(stage._seed), int(stage._seed2)) for stage in stages if hasattr(stage, "_seed2")]
        self.is_unseeded = (0, 0) in seeds
        parallel_stages = [stage for stage in stages if "Parallel" in type(stage).__name__]
        self._has_free_order = any(
            getattr(stage, "_deterministic", None) == "false" or stages[0].options().deterministic is False
            for stage in parallel_stages
        )
        parallel = [node for stage in parallel_stages for node in nodes[id(stage)]]
        self._calls_python_in_parallel = any(node.op in ("PyFunc", "EagerPyFunc") for node in parallel)
        has_seed_generator = any(node.op.startswith(("Assign", "RngReadAndSkip")) for node in parallel)
        self._draws_in_parallel = has_seed_generator or bool(stateful_random_ops(parallel))

    def draws_in_parallel(self, draws_in_python: bool) -> bool:
        draws = self._draws_in_parallel or (draws_in_python and self._calls_python_in_parallel)
        return draws and not config.is_op_determinism_enabled()

    def has_nondeterministic_order(self) -> bool:
        """Whether its parallel stages may give out whichever element is ready first."""
        return self._has_free_order and not config.is_op_determinism_enabled()

    def with_draws_in_order(self, dataset: Any) -> Any:
        """The same data set, in which the part of each parallel map that draws runs for one element after another.

        TensorFlow rewrites a data set so, and for good, if determinism is on when its first iterator is made.
        """
        if not isinstance(dataset, tf.data.Dataset):
            return dataset
        dataset = dataset.with_options(tf.data.Options())
        counts = [shuffle.count for shuffle in self.shuffles or ()]
        config.enable_op_determinism()
        try:
            iter(dataset)
        finally:
            config.disable_op_determinism()
        for shuffle, count in zip(self.shuffles or (), counts, strict=True):
            shuffle.count = count
        return dataset

    def save_iterator(self, iterator: Any) -> bytes | None:
        """None where TensorFlow cannot save it, as for a Python generator."""
        if self._can_save_iterator and isinstance(iterator, tf.data.Iterator):
            try:
                return tf.io.serialize_tensor(tf_shuffles.save_iterator(iterator)).numpy()
            except tf.errors.OpError:
                self._can_save_iterator = False
        return None

    def restore_iterator(self, iterator: Any, content: bytes) -> bool:
        try:
            tf_shuffles.restore_iterator(iterator, tf.io.parse_tensor(content, tf.variant))
        except (tf.errors.OpError, AttributeError):
            return False
        return True


def _nodes_in_functions_of(stage: tf.data.Dataset) -> list[Any]:
    wrappers = (value for value in vars(stage).values() if type(value).__name__ == "StructuredFunctionWrapper")
    return [node for wrapper in wrappers for node in nodes_of(wrapper.function.graph)]


def _upstream_of(last: tf.data.Dataset) -> set[int]:
    found = set()
    waiting = [last]
    while waiting:
        stage = waiting.pop()
        if id(stage) not in found:
            found.add(id(stage))
            waiting += stage._inputs()
    return found
