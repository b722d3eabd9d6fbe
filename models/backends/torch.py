"""The models on PyTorch, which runs them operation by operation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch

kernels = None


def train_step(model: Any, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    weights = model.trainable_weights
    scores = model.score(_to_device(batch), training=True)
    loss = model.optimizer.scale_loss(scores.mean_loss())
    gradients = torch.autograd.grad(loss, [weight.value for weight in weights], materialize_grads=True)
    with torch.no_grad():
        model.optimizer.apply(gradients, weights)
        model.trained_steps.assign(model.trained_steps + 1)
        return model.report(scores)


@torch.no_grad()
def test_step(model: Any, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return model.report(model.score(_to_device(batch), training=False))


def compile_for_inference(model: Any, function: Callable, dynamic_axes: Sequence[int] = ()) -> Callable:
    def as_tensor(value: Any) -> Any:
        return keras.ops.convert_to_tensor(value) if isinstance(value, np.ndarray | np.generic) else value

    return lambda *arguments: without_gradient(function, *keras.tree.map_structure(as_tensor, arguments))


def fuse(function: Callable) -> Callable:
    return function


trace_once = fuse


@torch.no_grad()
def without_gradient(function: Callable, *arguments: Any) -> Any:
    return function(*arguments)


def scan(step: Callable, carry: Any, rounds: int | torch.Tensor) -> tuple[Any, torch.Tensor]:
    outputs = []
    for item in range(rounds) if isinstance(rounds, int) else rounds.unbind():
        carry, output = step(carry, item)
        outputs.append(output)
    return carry, torch.stack(outputs)


def constant(values: np.ndarray) -> torch.Tensor:
    """It goes to the device once: each copy from the host would wait for all that the GPU has been given."""
    return _on_device(values.tobytes(), values.dtype, values.shape, keras.ops.zeros(()).device)


@functools.lru_cache(maxsize=256)
def _on_device(content: bytes, dtype: np.dtype, shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return torch.tensor(np.frombuffer(content, dtype).reshape(shape), device=device)


def split(values: torch.Tensor, sizes: Sequence[int]) -> Sequence[torch.Tensor]:
    return values.split(list(sizes), -1)


def argmax(values: torch.Tensor) -> torch.Tensor:
    return values.argmax(-1).int()


def cummin(rows: torch.Tensor) -> torch.Tensor:
    return rows.cummin(1).values


def has_native_ctc(logits: torch.Tensor) -> bool:
    """CUDA's kernel has no deterministic gradient and reads the lengths on the host. Apple's GPUs have none."""
    return logits.device.type == "cpu"


def random_key(seed: int) -> int:
    return seed % 2**64


def uniform(shape: Sequence[int], key: int, counter: int, low: float, high: float) -> torch.Tensor:
    """From NumPy, as PyTorch's generators differ by device, and that of a CPU takes only 32 bits of a seed."""
    return keras.ops.convert_to_tensor(np.random.default_rng([key, counter]).uniform(low, high, shape), "float32")


def lstm(
    sequences: torch.Tensor, weights: Sequence[torch.Tensor], state: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """What `torch.nn.LSTM` calls: cuDNN's kernel, or oneDNN's. The gates are in Keras's order."""
    kernel, recurrent_kernel, bias = weights
    parameters = [kernel.T.contiguous(), recurrent_kernel.T.contiguous(), bias, torch.zeros_like(bias)]
    options = {"num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": True}
    start = [part[None] for part in state]
    outputs, _, cell = torch.lstm(sequences, start, parameters, True, train=torch.is_grad_enabled(), **options)
    return outputs, cell[0]


def has_gpu() -> bool:
    return keras.ops.zeros(()).device.type != "cpu"


def _to_device(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """From pinned memory, the host does not wait for the copy."""
    device = keras.ops.zeros(()).device
    return {name: values.to(device, non_blocking=device.type == "cuda") for name, values in batch.items()}
