"""When a layer leaves `keras.ops` for one of TensorFlow's tuned kernels, which give the same results."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

from ..backends import backend

_STOCK = contextvars.ContextVar("stock", default=False)
_FAST_INFERENCE = contextvars.ContextVar("fast_inference", default=False)


@contextlib.contextmanager
def _switched_on(switch: contextvars.ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


# What is traced in here takes none of the kernels, so that they can be measured and checked against it.
stock_layers = functools.partial(_switched_on, _STOCK)
# What is traced in here is never exported, so its convolutions may take the kernels of training.
fast_inference = functools.partial(_switched_on, _FAST_INFERENCE)


def is_tuned() -> bool:
    return backend.kernels is not None and not _STOCK.get()


def is_tuned_for_cpu(training: bool) -> bool:
    """Only training is: exports need plain operations, and a GPU has cuDNN."""
    return bool(training) and is_tuned() and not backend.has_gpu()


def convolves_for_cpu(training: bool) -> bool:
    return is_tuned_for_cpu(training or _FAST_INFERENCE.get())


def fused(function: Callable) -> Callable:
    """Has XLA merge the function's operations into a few passes over memory."""
    compiled = backend.fuse(function)
    return functools.wraps(function)(lambda *arguments: (compiled if is_tuned() else function)(*arguments))
