"""Looks through the operations of a traced TensorFlow function."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

REPLACED = "_reprise_replaced"  # marks a random operation whose result nothing uses


def nodes_of(graph: tf.Graph) -> list[Any]:
    """Every `NodeDef`, with those of the functions that the graph calls."""
    definition = graph.as_graph_def()
    return [*definition.node, *(node for function in definition.library.function for node in function.node_def)]


def stateful_random_ops(nodes: Iterable[Any]) -> list[Any]:
    """The operations whose kernels hold a generator of their own. They are the stateful ones with two seeds."""
    return [node for node in nodes if _keeps_a_generator(node) and REPLACED not in node.attr]


def _keeps_a_generator(node: Any) -> bool:
    definition = op_def_registry.get(node.op)
    if definition is None or not any(attribute.name == "seed2" for attribute in definition.attr):
        return False
    if node.op.startswith("CudnnRNN"):  # it draws only for its own dropout, which Keras leaves off
        return node.attr["dropout"].f > 0
    return definition.is_stateful
