"""Functions inside a step that are traced once, or that XLA compiles by themselves."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_INLINED = contextvars.ContextVar("inlined", default=False)


@contextlib.contextmanager
def inlined(is_on: bool) -> Iterator[None]:
    """For a step that XLA compiles whole, which must hold no such function.

    Under a tape, one hands its shapes to its gradient as tensors. XLA needs those constant, takes the batch that they
    come from for a constant too, and so compiles anew at every step.
    """
    token = _INLINED.set(bool(is_on))
    try:
        yield
    finally:
        _INLINED.reset(token)


def trace_once(function: Callable, jit_compile: bool | None = None) -> Callable:
    traced = tf.function(function, jit_compile=jit_compile, autograph=False)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (function if _INLINED.get() else traced)(*arguments)

    return call


def fuse(function: Callable) -> Callable:
    return trace_once(function, jit_compile=True)
