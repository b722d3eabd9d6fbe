"""When a layer leaves `keras.ops` for one of TensorFlow's tuned kernels, which give the same results."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

from ..backends import backend

_STOCK = contextvars.ContextVar("stock", default=False)


@contextlib.contextmanager
def stock_layers() -> Iterator[None]:
    """What is traced in here takes none of the kernels, so that they can be measured and checked against it."""
    token = _STOCK.set(True)
    try:
        yield
    finally:
        _STOCK.reset(token)


def is_tuned() -> bool:
    return backend.kernels is not None and not _STOCK.get()


def is_tuned_for_cpu(training: bool) -> bool:
    """Only training is: exports need plain operations, and a GPU has cuDNN."""
    return bool(training) and is_tuned() and not backend.has_gpu()


def fused(function: Callable) -> Callable:
    """Has XLA merge the function's operations into a few passes over memory."""
    compiled = backend.fuse(function)
    return functools.wraps(function)(lambda *arguments: (compiled if is_tuned() else function)(*arguments))
