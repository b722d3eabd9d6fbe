"""What is particular to a `tf.data` pipeline as the input, on any backend."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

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
        has_cache: What later passes give was decided in the first.
    """

    def __init__(self, stages: Sequence[tf.data.Dataset]) -> None:
        kinds = {type(stage).__name__ for stage in stages}
        self.shuffles = tf_shuffles.find_seed_generators([one for one in stages if tf_shuffles.is_reshuffled(one)])
        is_nested = len(stages) > len(_upstream_of(stages[0]))
        self.is_quiet = not self.shuffles or not (is_nested or kinds & set(BEGINS_PASSES))
        self.has_cache = any("Cache" in kind for kind in kinds)
        functions = [value.function for stage in stages for value in vars(stage).values() if _is_function(value)]
        # A random operation starts anew with each iterator, and no checkpoint of one holds where it had got to.
        self._can_save_iterator = not any(stateful_random_ops(nodes_of(function.graph)) for function in functions)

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


def _is_function(value: Any) -> bool:
    return type(value).__name__ == "StructuredFunctionWrapper"


def _upstream_of(last: tf.data.Dataset) -> set[int]:
    found = set()
    waiting = [last]
    while waiting:
        stage = waiting.pop()
        if id(stage) not in found:
            found.add(id(stage))
            waiting += stage._inputs()
    return found
