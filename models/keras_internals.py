"""The private methods of Keras that the models and the optimizer override."""

from typing import Any

import keras


class BuiltBeforehand(keras.Model):
    """A model that `fit` does not try to build: that attempt fails on a batch spread over several workers."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        pass


class TakesSummedGradients(keras.optimizers.Optimizer):
    """An optimizer that is handed gradients already summed over the replicas.

    Keras sums last, so it clips each replica's share and lets each decide alone whether a scaled step is finite.
    """

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> Any:
        return grads_and_vars

    def index_of(self, variable: Any) -> int:
        return self._get_variable_index(variable)
