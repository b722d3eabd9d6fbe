"""The callback that makes a run resumable."""

import os
from collections.abc import Sequence

import keras

from ..checkpoint.store import CheckpointStore
from ..core.errors import UserError
from .launch import Launch, SavingPlan
from .progress import Logs, Progress


class Resume(keras.callbacks.Callback):
    """Saves the whole state of a run, and goes on from it when the same code runs again.

    Kill the process at any moment: the final weights, optimizer state and `History` are those of a run that was never
    stopped. It saves at each epoch's end, every `save_every` steps, and on SIGTERM or Ctrl-C.

    Args:
        directory: The folder for the checkpoints. One run owns it.
        save_every: Steps between saves within an epoch, or None for none.
        callbacks: Callbacks to run and to keep the state of. Your own need `get_state()` and `set_state(state)`.
        max_to_keep: How many of the newest checkpoints stay.
        keep_every: Every epoch that is a multiple of this keeps its checkpoint for good.
        positioned: The input starts at `step` by itself, and is left alone. This needs `steps_per_epoch`.
        max_steps: Ends the run at this step, if need be within an epoch, such that a higher number can go on.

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
    ) -> None:
        super().__init__()
        counts = {"save_every": save_every, "keep_every": keep_every, "max_steps": max_steps}
        for name, count in counts.items():
            if count is not None and count < 0:
                raise UserError(f"Expected `{name}` to be a count or None; received {count}.")
        if max_to_keep < 1:
            raise UserError(f"Expected `max_to_keep` to be at least 1; received {max_to_keep}.")
        self._store = CheckpointStore(directory)
        self._plan = SavingPlan(save_every, max_to_keep, keep_every, max_steps or None, positioned)
        self._callbacks = list(callbacks)
        self._step_given_out: int | None = None

    @property
    def step(self) -> int:
        """The step of the newest whole checkpoint, or 0. It can be read before `fit`, to start the input there."""
        self._step_given_out = self._store.newest_step() or 0
        return self._step_given_out

    def on_train_begin(self, logs: Logs | None = None) -> None:
        progress = Progress.joined_by(self)
        if self._plan.positioned and progress.fit.steps_per_epoch is None:
            raise UserError("`positioned=True` needs `steps_per_epoch`, or each epoch would start the input anew.")
        handed = [callback for callback in self._callbacks if callback not in progress.callbacks]
        place = progress.callbacks.index(self) + 1 if self in progress.callbacks else len(progress.callbacks)
        progress.callbacks[place:place] = handed
        for callback in handed:
            callback.set_model(self.model)
            callback.set_params(self.params)
            callback.on_train_begin(logs)
        expected_step, self._step_given_out = self._step_given_out, None
        Launch(progress, self._store, self._plan).begin(expected_step if self._plan.positioned else None)
