"""The JAX backend. During an epoch the state lives outside the variables, which are empty until they are synced."""

import inspect
import os
from typing import Any

import jax
import keras
import numpy as np
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from ...core.errors import UserError
from .base import Backend, Batches

STATE_PARTS = ("trainable_variables", "non_trainable_variables", "optimizer_variables", "metrics_variables")
# Later versions of Keras stack the batches of one execution into one element of the input.
STACKS_BATCHES = "super_batch" in inspect.signature(DataAdapter.get_jax_iterator).parameters


class JaxBackend(Backend):
    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        if jax.process_count() > 1:
            raise UserError("Reprise's callbacks do not support JAX over several processes. Train in one process.")
        if getattr(keras.config, "is_nnx_enabled", bool)():
            raise UserError("Reprise's callbacks do not support Flax NNX. Unset KERAS_NNX_ENABLED.")
        self._places: dict[int, tuple[str, int]] = {}  # where each variable's value lies in the state
        self._places_for: object = None

    def version(self) -> str:
        return jax.__version__

    def accelerators(self) -> list[str]:
        devices = [device for device in jax.devices() if device.platform != "cpu"]
        return [f"{device.platform.upper()}:{device.id} ({device.device_kind})" for device in devices]

    def is_deterministic(self) -> bool:
        return jax.default_backend() != "gpu" or "xla_gpu_deterministic_ops=true" in os.environ.get("XLA_FLAGS", "")

    def build(self, batches: Batches, iterator: Any) -> None:
        weights, *rest = self.model._get_jax_state(**dict.fromkeys(STATE_PARTS, True))
        # A step consumes its state's arrays, and after a fit with `use_ema` the weights are the averages' very arrays.
        _, state = self.model.train_function(([weight.copy() for weight in weights], *rest), iter(batches))
        for part, values in zip(STATE_PARTS, state, strict=True):
            for variable, value in zip(self._variables_of(part), values, strict=True):
                variable.assign(value)

    def identity(self, variable: Any) -> int:
        return id(variable)

    def sync_variables(self) -> None:
        self.model.jax_state_sync()

    def peek(self, variable: keras.Variable) -> np.ndarray:
        if variable._value is not None:
            return np.asarray(variable.value)
        if self._places_for is not self.model._compile_config:
            self._places_for = self.model._compile_config
            self._places = {
                id(other): (part, index) for part in STATE_PARTS for index, other in enumerate(self._variables_of(part))
            }
        part, index = self._places[id(variable)]
        return np.asarray(self.model._jax_state[part][index])

    def write(self, variable: Any, rows: np.ndarray) -> None:
        sharding = variable.value.sharding
        value = jax.device_put(rows[0], sharding if len(sharding.device_set) > 1 else None)
        # A step writes over its state's arrays, and on a CPU this one may still share NumPy's memory.
        variable.assign(value.copy())

    def take_batches(self, iterator: Any) -> Batches:
        return [next(iterator)] if STACKS_BATCHES else super().take_batches(iterator)

    def skipped_step(self, logs: dict[str, Any], *arguments: Any) -> Any:
        state, _ = arguments
        return logs, state

    def _variables_of(self, part: str) -> list[keras.Variable]:
        return self.model.optimizer.variables if part == "optimizer_variables" else getattr(self.model, part)


BACKEND = JaxBackend
