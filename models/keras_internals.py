"""What the models and the optimizer use of the private parts of Keras."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import h5py
import keras
import numpy as np
from keras.src.utils import module_utils


class PrebuiltModel(keras.Model):
    """A model that `fit` does not try to build: that attempt fails on a batch spread over several workers."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        pass

    _symbolic_build = _maybe_symbolic_build  # which is what `fit` calls on PyTorch, and in older versions on JAX


class SelfSavingModel(keras.Model):
    """A model whose `save_own_variables` and `load_own_variables` also cover the weights of its layers.

    Keras finds layers to save and load through `dir(model)`, and stores each under the names of its attribute and its
    class. It has no switch for that, so the layers are left out of `dir`.
    """

    def __dir__(self) -> list[str]:
        attributes = vars(self) | vars(self).get("_modules", {})  # PyTorch keeps layers there
        hidden = {"layers"} | {name for name, value in attributes.items() if _holds_layers(value)}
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


@contextlib.contextmanager
def without_importing_tensorflow() -> Iterator[None]:
    """On any backend, Keras imports it just to see whether it is there, as when it sets a seed. That takes seconds."""
    if "tensorflow" not in sys.modules:
        module_utils.tensorflow._available = False
    try:
        yield
    finally:
        module_utils.tensorflow._available = None  # not yet known
