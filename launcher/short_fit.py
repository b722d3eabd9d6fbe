"""The callback that cuts a fit short for `reprise check`."""

import math
from collections.abc import Callable
from typing import Any

import keras

from ..callbacks.progress import Logs, Progress
from ..checkpoint.launch import Launch

STEPS = 12  # in all
EPOCHS = 3  # so that one ends before the restart, and one after it
VALIDATION_STEPS = 2


class ShortFit(keras.callbacks.Callback):
    """
    Args:
        arguments: Those that `fit` is about to be called with, by name.
        at_end: Called with the fit's folder, once its last checkpoint is there.
    """

    def __init__(self, arguments: dict[str, Any], at_end: Callable[[str], None] | None) -> None:
        super().__init__()
        self._at_end = at_end
        first = arguments.get("initial_epoch", 0)
        self._epochs = max(min(arguments.get("epochs", 1) - first, EPOCHS), 1)
        self._last_epoch = first + self._epochs - 1
        self._steps = STEPS // self._epochs * getattr(arguments["self"], "steps_per_execution", 1)
        if arguments.get("steps_per_epoch") is None:
            _shorten_py_dataset(arguments.get("x"), self._steps)
        if arguments.get("validation_steps") is None and arguments.get("validation_data") is not arguments.get("x"):
            _shorten_py_dataset(arguments.get("validation_data"), VALIDATION_STEPS)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._progress = Progress.of_running_fit()
        fit = self._progress.fit
        if (fit.params.get("steps") or math.inf) > self._steps * self._epochs:  # or the input would run out
            fit.shorten_epochs(self._steps)
        fit.shorten_validation(VALIDATION_STEPS)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch >= self._last_epoch:
            self.model.stop_training = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        (launch,) = (callback for callback in self._progress.callbacks if isinstance(callback, Launch))
        if self._at_end is not None:
            launch.store.wait()
            self._at_end(launch.store.folder)


def _shorten_py_dataset(data: Any, steps: int) -> None:
    """With `steps_per_epoch` it would reshuffle while threads read ahead, which the real job never does."""
    if isinstance(data, keras.utils.PyDataset) and (data.num_batches or 0) > steps:
        kind = type(data)
        data.__class__ = type(kind.__name__, (kind,), {"num_batches": steps, "__module__": kind.__module__})
