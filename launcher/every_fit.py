"""Gives every call of `fit` in this process a `Resume`."""

import functools
import inspect
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..checkpoint.schedule import check_options, seconds_until
from ..core.log import log
from ..core.storage import PlaceName, full_name, locate
from .imports import when_imported
from .seeding import seed_everything, seed_of_run, use_deterministic_kernels

# From a fit's own callbacks, and its arguments by name, to all the callbacks that it is to have.
AddCallbacks = Callable[[list[Any], dict[str, Any]], list[Any]]


def auto_resume(run_dir: PlaceName, seed: int | None, deterministic: bool, **options: Any) -> threading.Event:
    """`options` are `Resume`'s. The event is set once `fit` has been called."""
    check_options(**options)
    deadline = time.monotonic() + (options["time_limit"] or 0)
    place = locate(run_dir)
    seed = seed_of_run(place, seed)
    log.info(f"Every fit is kept in {place}. The seed is {seed}.")
    seed_everything(seed)
    if deterministic:
        use_deterministic_kernels()
    folder = full_name((place.absolute() if isinstance(place, Path) else place) / "checkpoints")

    has_fitted = threading.Event()

    def add_resume(callbacks: list[Any], arguments: dict[str, Any]) -> list[Any]:
        from ..callbacks import Resume

        has_fitted.set()
        if any(isinstance(callback, Resume) for callback in callbacks):
            log.warning("This fit has a `Resume` of its own, whose folder, saves and time limit hold for it.")
            return callbacks
        if options["time_limit"]:
            options["time_limit"] = seconds_until(deadline)
        return [*callbacks, Resume(folder, **options)]

    change_every_fit(add_resume)
    return has_fitted


def change_every_fit(add_callbacks: AddCallbacks) -> None:
    """It takes the place of what an earlier call has added."""
    when_imported("keras", lambda keras: _wrap_fit(keras, add_callbacks))


def _wrap_fit(keras: Any, add_callbacks: AddCallbacks) -> None:
    stock_fit = getattr(keras.Model.fit, "stock_fit", keras.Model.fit)
    signature = inspect.signature(stock_fit)
    running = threading.local()

    @functools.wraps(stock_fit)
    def fit(*arguments: Any, **options: Any) -> Any:
        if getattr(running, "fit", False):  # one that a callback makes, such as of a linear probe, is part of its work
            return stock_fit(*arguments, **options)
        call = signature.bind(*arguments, **options)
        given = call.arguments.get("callbacks")
        if isinstance(given, keras.callbacks.CallbackList):
            model, params = call.arguments["self"], given.params | {"epochs": call.arguments.get("epochs", 1)}
            callbacks = type(given)(add_callbacks(given.callbacks, call.arguments), model=model, **params)
        else:
            callbacks = add_callbacks(keras.tree.flatten(given) if given else [], call.arguments)
        call.arguments["callbacks"] = callbacks
        running.fit = True
        try:
            return stock_fit(*call.args, **call.kwargs)
        finally:
            running.fit = False

    fit.stock_fit = stock_fit  # type: ignore[attr-defined]
    keras.Model.fit = fit
