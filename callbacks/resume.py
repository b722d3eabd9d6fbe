"""The callback that makes a run resumable."""

import os
import time
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from ..checkpoint import callback_state, keras_internals, learning_rates, values
from ..checkpoint.backends import backend_of
from ..checkpoint.extra_state import ExtraState
from ..checkpoint.fits import newest_store
from ..checkpoint.launch import Launch
from ..checkpoint.schedule import SavingPlan, check_options
from ..checkpoint.store import CheckpointStore
from ..core.errors import UserError
from ..core.storage import locate
from .progress import Logs, Progress


class Resume(keras.callbacks.Callback):
    """Saves the whole state of a run, and goes on from it when the same code runs again.

    Kill the process at any moment: the final weights, optimizer state and `History` are those of a run that was never
    stopped, or a warning says that they differ. It saves at each epoch's end, every `save_every` steps, and on SIGTERM
    or Ctrl-C.

    Args:
        directory: The folder for the checkpoints, as a path or an fsspec URL. Several fits of one script may share it.
        save_every: Steps between saves within an epoch, or None for none.
        callbacks: Callbacks to run. Their state is kept, like that of the callbacks beside this one.
        max_to_keep: How many of the newest checkpoints stay.
        keep_every: Every epoch that is a multiple of this keeps its checkpoint for good.
        positioned: The input starts at `step` by itself, and is left alone. This needs `steps_per_epoch`.
        max_steps: Ends the run at this step, if need be within an epoch, such that a higher number can go on.
        extra_state: More to keep, by name: variables, layers, optimizers, random generators, lists, dicts, or objects
            of your own, which may have `get_state()` and `set_state(state)`.
        name: Gives this fit a folder of its own within `directory`, as folds that run as separate processes need.
        save_every_seconds: Also saves when so much time has passed since the last save.
        time_limit: Seconds from now. Before they are up, it saves and exits with status 75, for "run me again".
        ignore_changes: Goes on from the checkpoint although the model, the loss or the data have changed.

    Example:
        stop = keras.callbacks.EarlyStopping(patience=3)
        model.fit(x, y, epochs=20, callbacks=[Resume("run/checkpoints", save_every=500, callbacks=[stop])])
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        save_every: int | None = 500,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        *,
        max_to_keep: int = 3,
        keep_every: int | None = None,
        positioned: bool = False,
        max_steps: int | None = None,
        extra_state: Mapping[str, Any] | None = None,
        name: str | None = None,
        save_every_seconds: float | None = None,
        time_limit: float | None = None,
        ignore_changes: bool = False,
    ) -> None:
        super().__init__()
        self._folder = CheckpointStore(directory if name is None else locate(directory) / _folder_name(name))
        self._plan = SavingPlan(
            save_every=save_every,
            save_every_seconds=save_every_seconds,
            max_to_keep=max_to_keep,
            keep_every=keep_every,
            max_steps=max_steps or None,
            positioned=positioned,
            ignore_changes=ignore_changes,
            time_limit=time_limit,
            began=time.monotonic(),
        )
        check_options(**vars(self._plan))
        self._callbacks = list(callbacks)
        self._extra = ExtraState({} if extra_state is None else extra_state)
        self._step_given_out: int | None = None
        self._has_noted_settings = False

    @property
    def is_positioned(self) -> bool:
        return self._plan.positioned

    @property
    def step(self) -> int:
        """The step of the newest whole checkpoint, or 0. It can be read before `fit`, to start the input there."""
        store = self._folder if self._plan.positioned else newest_store(self._folder)
        self._step_given_out = store.newest_step() or 0
        return self._step_given_out

    def set_params(self, params: dict[str, Any]) -> None:
        """`fit` calls this before any callback has begun, while all is still as the user set it."""
        super().set_params(params)
        if (given := keras_internals.given_callbacks()) is not None:
            self._note_settings(given)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        progress = Progress.of_running_fit()
        fit = progress.fit
        if self._plan.positioned and fit.steps_per_epoch is None:
            raise UserError("`positioned=True` needs `steps_per_epoch`, or each epoch would start the input anew.")
        if not self._has_noted_settings:
            self._note_settings(progress.callbacks)
        self._has_noted_settings = False
        handed = [callback for callback in self._callbacks if not any(callback is one for one in progress.callbacks)]
        place = progress.callbacks.index(self) + 1 if self in progress.callbacks else len(progress.callbacks)
        progress.callbacks[place:place] = handed
        for callback in handed:
            callback.set_model(fit.model)
            callback.set_params(self.params)
            callback.on_train_begin(logs)
        expected_step = self._step_given_out if self._plan.positioned else None
        self._step_given_out = None
        launch = Launch(
            fit,
            progress.backend,
            progress.position,
            progress.callbacks,
            _folder_of_trial(self._folder, progress.callbacks),
            self._plan,
            self._extra,
            expected_step,
        )
        fit.after_on_train_begin(launch.begin)

    def _note_settings(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        self._has_noted_settings = True
        callback_state.note_settings([*callbacks, *self._callbacks])
        self._extra.note_settings()
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if isinstance(optimizer, keras.Optimizer):
            learning_rates.note_compiled(backend_of(self.model), optimizer)


def _folder_of_trial(folder: CheckpointStore, callbacks: Sequence[keras.callbacks.Callback]) -> CheckpointStore:
    """KerasTuner passes over its finished trials when it starts again, so their order says nothing. Their names do."""
    for callback in callbacks:
        if values.inherits_from(callback, "keras_tuner") and hasattr(callback, "trial"):
            trial = callback.trial
            digest = values.digest([callback.tuner.project_name, sorted(trial.hyperparameters.values.items())])
            return folder.substore(_folder_name(f"trial-{trial.trial_id}-{digest[:8]}"))
    return folder


def _folder_name(name: str) -> str:
    """Any text is a name. One that could be mistaken for a path, or for a folder of ours, is escaped."""
    if not isinstance(name, str) or not name:
        raise UserError(f"Expected `name` to be some text, or None; received {name!r}.")
    escaped = urllib.parse.quote(name, safe=" =,+")
    return (
        f"%{ord(name[0]):02X}{escaped[1:]}" if name.startswith((".", "fit-", "fit.json", "fits.", "step-")) else escaped
    )
