"""Puts our own code into one call of `fit`, and takes it out again."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras

from .keras_internals import IS_TESTED, RunningFit

CALLBACK_HOOKS = [
    "on_epoch_begin",
    "on_epoch_end",
    "on_train_batch_begin",
    "on_train_batch_end",
    "on_train_end",
    "on_test_begin",
    "on_test_end",
    "on_test_batch_begin",
    "on_test_batch_end",
]
MISSING = object()


class InternalCallback(keras.callbacks.Callback):
    """A callback that we add to one `fit`, and that no later one may inherit."""


class FitHooks:
    """Calls `on_error` when `fit` ends in an error, of which Keras tells no callback.

    It does so by wrapping, on this fit's own objects, all that `fit` calls: the callbacks, the input, the step
    function and validation.
    """

    def __init__(self, fit: RunningFit, on_error: Callable[[], None]) -> None:
        self._fit = fit
        self._on_error = on_error
        self._patched: dict[tuple[int, str], tuple[Any, Any, Any]] = {}  # the owner, its own value, and ours
        for name in CALLBACK_HOOKS:
            self._wrap(fit.callback_list, name)
        for name in ("on_epoch_begin", "on_epoch_end"):
            self._wrap(fit.epochs.adapter, name)
        evaluate = fit.model.evaluate
        guarded = self._guarded(evaluate)
        # A callback may evaluate too, and may catch the error.
        self._patch(
            fit.model,
            "evaluate",
            lambda *args, **kwargs: (guarded if "_use_cached_eval_dataset" in kwargs else evaluate)(*args, **kwargs),
        )
        if fit.validates and IS_TESTED:
            # `fit` makes the validation input's iterator in its own frame, where nothing could see an error.
            should_eval = fit.model._should_eval
            prepare = self._guarded(fit.validation_epochs)
            self._patch(fit.model, "_should_eval", lambda *args: should_eval(*args) and bool(prepare()))
        catch_stop_iteration = fit.epochs.inner.catch_stop_iteration

        @contextlib.contextmanager
        def reading() -> Iterator[None]:
            with self.guard(), catch_stop_iteration():
                yield

        self._patch(fit.epochs.inner, "catch_stop_iteration", reading)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._on_error()
            raise

    def intercept_step(self, stand_in: Callable[..., Any]) -> None:
        """Sends the next call of `train_function`, and no other, to `stand_in`, with the function as first argument."""
        model = self._fit.model
        step = model.train_function

        def once(*arguments: Any) -> Any:
            self._unpatch(model, "train_function")
            try:
                return stand_in(step, *arguments)
            except BaseException as error:
                # These two are how a step says that the input has run out.
                if not isinstance(error, StopIteration) and type(error).__name__ != "OutOfRangeError":
                    self._on_error()
                raise

        self._patch(model, "train_function", once)

    def set_final_logs(self, logs: dict[str, Any]) -> None:
        """For a fit that runs no epoch, and so has none of its own for `on_train_end`."""
        callback_list = self._fit.callback_list
        on_train_end = callback_list.on_train_end
        self._unpatch(callback_list, "on_train_end")
        self._patch(callback_list, "on_train_end", lambda *_, **__: on_train_end(logs))

    def remove(self) -> None:
        for (_, name), (owner, _, _) in list(self._patched.items()):
            self._unpatch(owner, name)

    def _wrap(self, owner: Any, name: str) -> None:
        self._patch(owner, name, self._guarded(getattr(owner, name)))

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.guard():
                return function(*args, **kwargs)

        return call

    def _patch(self, owner: Any, name: str, value: Any) -> None:
        """Goes around `setattr`, in which a model would track the value."""
        self._patched[id(owner), name] = owner, vars(owner).get(name, MISSING), value
        vars(owner)[name] = value

    def _unpatch(self, owner: Any, name: str) -> None:
        _, original, ours = self._patched.pop((id(owner), name), (owner, MISSING, MISSING))
        if vars(owner).get(name) is not ours:  # such as after a callback has compiled the model again
            return
        if original is MISSING:
            del vars(owner)[name]
        else:
            vars(owner)[name] = original
