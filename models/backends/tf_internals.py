"""What the tasks use of TensorFlow's private parts."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled


def quick_optimization() -> context.FunctionCallOptions:
    """Options under which Grappler takes about half as long over a step's graph, and the step is no slower.

    Its second round finds next to nothing, and the passes that are left out serve a GPU or calls that are not inlined.
    """
    usual = context.context().function_call_options
    if tf.config.list_logical_devices("GPU"):
        return usual
    config = tf.compat.v1.ConfigProto.FromString(usual.config_proto_serialized)
    passes = config.graph_options.rewrite_options
    passes.meta_optimizer_iterations = passes.ONE
    passes.memory_optimization = passes.NO_MEM_OPT
    passes.layout_optimizer = passes.implementation_selector = passes.function_optimization = passes.OFF
    passes.disable_tfg_optimizer = True
    return context.FunctionCallOptions(usual.executor_type, config)


@contextlib.contextmanager
def call_options(options: context.FunctionCallOptions) -> Iterator[None]:
    """They hold for this thread's calls of traced functions. `tf.config.optimizer` would set them for all."""
    usual = context.context().function_call_options
    context.context().function_call_options = options
    try:
        yield
    finally:
        context.context().function_call_options = usual


@contextlib.contextmanager
def op_determinism() -> Iterator[None]:
    """TensorFlow's public switch cannot be turned off again, and makes any later draw without a seed an error."""
    was_enabled = is_op_determinism_enabled()
    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        if not was_enabled:
            disable_op_determinism()
