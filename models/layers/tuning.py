"""When a layer leaves Keras's own way of computing for a faster one with the same results."""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

_STOCK = contextvars.ContextVar("stock", default=False)


@contextlib.contextmanager
def stock_layers() -> Iterator[None]:
    """What is traced in here takes none of the faster ways, so that they can be measured and checked against it."""
    token = _STOCK.set(True)
    try:
        yield
    finally:
        _STOCK.reset(token)


def is_tuned() -> bool:
    return not _STOCK.get()


def is_tuned_for_cpu(training: bool) -> bool:
    """Only training is: exports need plain operations, and a GPU has cuDNN."""
    return bool(training) and is_tuned() and not tf.config.list_logical_devices("GPU")
