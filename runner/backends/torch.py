"""PyTorch's device and switches. It trains on one device: a CPU, an NVIDIA card or Apple's GPU."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import torch

from ...configs.base import Config
from ...core.errors import UserError
from ...data.stream import Example, Stream
from .base import Gpu, Replicas

NAME = "PyTorch"
VERSION = str(torch.__version__)
GPU_PRECISIONS = ("mixed_bfloat16", "mixed_float16")
GPU_ADVICE = "For an NVIDIA card, install a build for CUDA as pytorch.org says, and check CUDA_VISIBLE_DEVICES."
_device_scope = contextlib.ExitStack()  # it stays open, as the model outlives its run


def prepare(numbers: Sequence[int] | None, deterministic: bool) -> None:
    """PyTorch takes memory as it needs it, unasked."""
    if numbers is None:
        return
    if len(numbers) > 1:
        raise UserError("PyTorch trains on one GPU. Name one, as in --device=gpu:1, or take another --backend.")
    _device_scope.close()
    if numbers and numbers[0] < torch.cuda.device_count():
        torch.cuda.set_device(numbers[0])
    elif list(numbers) != [0]:  # which may be Apple's
        _device_scope.enter_context(keras.device("cpu"))


def gpus() -> list[Gpu]:
    device = keras.ops.zeros(()).device
    if device.type == "cuda":
        return [Gpu(f"GPU:{device.index} ({torch.cuda.get_device_name()})", torch.cuda.get_device_capability())]
    return [] if device.type == "cpu" else [Gpu(f"GPU:0 ({device.type})")]


@contextlib.contextmanager
def switches(deterministic: bool, allows_tf32: bool, log_device_placement: bool) -> Iterator[None]:
    def set_for_now(owner: Any, name: str, value: bool) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    with contextlib.ExitStack() as undo:
        if deterministic and not torch.are_deterministic_algorithms_enabled():
            undo.callback(torch.use_deterministic_algorithms, False)
            # Apple's GPUs lack a deterministic kernel for some operations, and PyTorch then names them.
            torch.use_deterministic_algorithms(True, warn_only=torch.backends.mps.is_available())
            set_for_now(torch.utils.deterministic, "fill_uninitialized_memory", False)
        set_for_now(torch.backends.cudnn, "benchmark", not deterministic)
        set_for_now(torch.backends.cudnn, "allow_tf32", allows_tf32)
        if gpus():
            set_for_now(torch.backends.cuda.matmul, "allow_tf32", allows_tf32)
        yield


def exhaustion_in(error: Exception) -> str | None:
    return str(error) if isinstance(error, torch.OutOfMemoryError) else None


def choose_replicas(config: Config) -> Replicas:
    if config.strategy == "mirrored":
        raise UserError("PyTorch trains on one device. Leave out --strategy, or take --backend=tensorflow or jax.")
    return _OneDevice(bool(gpus()))


class _OneDevice(Replicas):
    def feed(self, make_stream: Callable[..., Stream]) -> Any:
        """A loader draws a seed when it begins. From the global generator, that would shift a resumed run's dropout."""
        stream = make_stream()
        batches = (_Endless if stream.length is None else _Finite)(stream, self.threads)
        is_cuda = keras.ops.zeros(()).is_cuda
        return torch.utils.data.DataLoader(batches, None, pin_memory=is_cuda, generator=torch.Generator())


class _Endless(torch.utils.data.IterableDataset):
    def __init__(self, stream: Stream, threads: int) -> None:
        self.stream = stream
        self.threads = threads

    def __iter__(self) -> Iterator[Example]:
        return self.stream.read(self.threads)


class _Finite(_Endless):
    def __len__(self) -> int:
        return self.stream.length or 0
