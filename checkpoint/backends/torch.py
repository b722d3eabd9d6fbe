"""The PyTorch backend."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch

from ...core.errors import UserError
from .base import Backend, Batches


class TorchBackend(Backend):
    traces = False
    draws_at_each_pass = True  # Keras reads every input through a `DataLoader`, which draws a seed for its workers

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            raise UserError("Reprise's callbacks do not support torch.distributed. Train in one process.")

    def version(self) -> str:
        return f"{torch.__version__} on {torch.get_num_threads()} threads"

    def accelerators(self) -> list[str]:
        if torch.backends.mps.is_available():
            return ["GPU:0 (Metal)"]
        return [f"GPU:{number} ({torch.cuda.get_device_name(number)})" for number in range(torch.cuda.device_count())]

    def is_deterministic(self) -> bool:
        return not self.accelerators() or torch.are_deterministic_algorithms_enabled()

    def build(self, batches: Batches, iterator: Any) -> None:
        self.model.train()
        self.model.train_function(batches)

    def is_variable(self, value: Any) -> bool:
        return isinstance(value, keras.Variable | torch.nn.Parameter)

    def read(self, variables: Sequence[Any], per_replica: bool = True) -> list[np.ndarray]:
        return super().read([_tensor(variable).detach() for variable in variables])

    def write(self, variable: Any, rows: np.ndarray) -> None:
        tensor = _tensor(variable)
        # `convert_to_tensor` would round 64-bit values to Keras's own precision.
        value = keras.ops.convert_to_tensor(rows[0]) if rows.dtype.kind == "V" else torch.from_numpy(np.array(rows[0]))
        with torch.no_grad():
            tensor.copy_(value)

    def step_input(self, batches: Batches, iterator: Any) -> Any:
        return batches

    def end_without_training(self) -> None:
        self.model.eval()


def _tensor(variable: Any) -> torch.Tensor:
    return variable.value if isinstance(variable, keras.Variable) else variable


BACKEND = TorchBackend
