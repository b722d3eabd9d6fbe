"""Tells a learning rate that the user set, which is a setting, from one that a callback set, which is state."""

from collections.abc import Mapping
from dataclasses import dataclass

import keras

from ..core.log import log
from . import keras_internals
from .backends.base import Backend
from .memory import PerObject


@dataclass
class _Rate:
    compiled: float  # by the user: in `compile`, or between two fits
    left_at: float | None  # by the last fit, or None while one is running


_rates: PerObject[_Rate] = PerObject()


def note_compiled(backend: Backend, optimizer: keras.Optimizer) -> float | None:
    """Call it before any callback runs. Returns the rate as the user set it, or None for a schedule."""
    rate = _current(backend, optimizer)
    if rate is None:
        return None
    known = _rates.get(optimizer)
    if known is None or known.left_at not in (None, rate):
        known = _rates.set(optimizer, _Rate(rate, None))
    known.left_at = None
    return known.compiled


def note_final_rates(backend: Backend, optimizers: Mapping[str, keras.Optimizer]) -> None:
    for optimizer in optimizers.values():
        if known := _rates.get(optimizer):
            known.left_at = _current(backend, optimizer)


def compiled_rates(backend: Backend, optimizers: Mapping[str, keras.Optimizer]) -> dict[str, float]:
    """By path. An optimizer that wraps another is passed over, since the one inside it has the rate."""
    inner = {path: optimizer for path, optimizer in optimizers.items() if not hasattr(optimizer, "inner_optimizer")}
    rates = {_plain_path(path): note_compiled(backend, optimizer) for path, optimizer in inner.items()}
    return {path: rate for path, rate in rates.items() if rate is not None}


def apply_new_rates(
    backend: Backend, optimizers: Mapping[str, keras.Optimizer], saved: dict[str, float], announce: bool
) -> None:
    """After a restore, gives each optimizer whose compiled rate is not the saved one its new rate."""
    compiled = compiled_rates(backend, optimizers)
    for path, optimizer in optimizers.items():
        rate = compiled.get(_plain_path(path))
        if rate is None or hasattr(optimizer, "inner_optimizer") or saved.get(_plain_path(path)) == rate:
            continue
        restored = _current(backend, optimizer)
        if _plain_path(path) in saved:
            optimizer.learning_rate = rate
            message = f"is now set to {rate:.3g}, so the run goes on at that rate and not at {restored:.3g}."
        else:
            message = (
                f"stays at the checkpoint's {restored:.3g}, though it is set to {rate:.3g}: the checkpoint does not "
                "say whether a callback chose that. A rate that is changed after the next save takes effect."
            )
        if announce and restored != rate:
            log.info(f"The learning rate of `{_plain_path(path)}` {message}")


def _plain_path(path: str) -> str:
    """The same with and without loss scaling."""
    return path.removesuffix(".inner_optimizer")


def _current(backend: Backend, optimizer: keras.Optimizer) -> float | None:
    rate = keras_internals.learning_rate_of(optimizer)
    return float(backend.peek(rate)) if isinstance(rate, keras.Variable) else None
