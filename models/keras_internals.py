"""What the models and the optimizer use of the private parts of Keras and TensorFlow."""

import contextlib
from collections.abc import Iterator
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled


class PrebuiltModel(keras.Model):
    """A model that `fit` does not try to build: that attempt fails on a batch spread over several workers."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        pass


class SelfSavingModel(keras.Model):
    """A model whose `save_own_variables` and `load_own_variables` also cover the weights of its layers.

    Keras finds layers to save and load through `dir(model)`, and stores each under the names of its attribute and its
    class. It has no switch for that, so the layers are left out of `dir`.
    """

    def __dir__(self) -> list[str]:
        hidden = {"layers"} | {name for name, value in vars(self).items() if _holds_layers(value)}
        return [name for name in super().__dir__() if name not in hidden]


def _holds_layers(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(_holds_layers, value)) if isinstance(value, list | tuple) else isinstance(value, keras.Layer)


def read_weight_tree(store: Any) -> dict[str, np.ndarray]:
    """The arrays of a model that Keras stored layer by layer, by their paths below the model, without the optimizer's.

    Args:
        store: What Keras hands to the model's `load_own_variables`.
    """
    root = store._h5_entry_path
    paths: list[str] = []

    def note(path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and not path.startswith("optimizer/"):
            paths.append(path)

    store.h5_file[root or "/"].visititems(note)
    arrays = {}
    for path in paths:
        layer, _, position = path.rpartition("vars/")
        # Through the store, which refuses datasets that point to other files.
        arrays[path] = store.get(f"{root}/{layer}".strip("/"))[position]
    return arrays


class SummedGradientsOptimizer(keras.optimizers.Optimizer):
    """An optimizer that is handed gradients already summed over the replicas.

    Keras sums last, so it clips each replica's share and lets each decide alone whether a scaled step is finite.
    """

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> Any:
        return grads_and_vars

    def index_of(self, variable: Any) -> int:
        return self._get_variable_index(variable)


def quick_optimization() -> context.FunctionCallOptions:
    """Options under which Grappler takes about half as long over a step's graph, and the step is no slower.

    Its second round finds next to nothing, and the passes that are left out serve a GPU.
    """
    usual = context.context().function_call_options
    if tf.config.list_logical_devices("GPU"):
        return usual
    config = tf.compat.v1.ConfigProto.FromString(usual.config_proto_serialized)
    passes = config.graph_options.rewrite_options
    passes.meta_optimizer_iterations = passes.ONE
    passes.memory_optimization = passes.NO_MEM_OPT
    passes.layout_optimizer = passes.OFF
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
