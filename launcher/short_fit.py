"""The callback that cuts a fit short for `reprise check`."""

from collections.abc import Callable

import keras

from ..callbacks.progress import Logs, Progress
from ..checkpoint.launch import Launch

STEPS = 12  # in all
EPOCHS = 3  # so that one ends before the restart, and one after it
VALIDATION_STEPS = 2


class ShortFit(keras.callbacks.Callback):
    """
    Args:
        at_end: Called with the fit's folder, once its last checkpoint is there.
    """

    def __init__(self, at_end: Callable[[str], None] | None) -> None:
        super().__init__()
        self._at_end = at_end

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._progress = Progress.of_running_fit()
        fit = self._progress.fit
        epochs = max(min(fit.params["epochs"] - fit.initial_epoch, EPOCHS), 1)
        self._last_epoch = fit.initial_epoch + epochs - 1
        steps = STEPS // epochs * fit.model.steps_per_execution
        if (fit.params.get("steps") or 10**9) > steps * epochs:  # or the input would run out within an epoch
            fit.shorten_epochs(steps, VALIDATION_STEPS)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch >= self._last_epoch:
            self.model.stop_training = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        (launch,) = (callback for callback in self._progress.callbacks if isinstance(callback, Launch))
        if self._at_end is not None:
            launch.store.wait()
            self._at_end(launch.store.folder)
