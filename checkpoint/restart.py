"""Makes a new `fit` go on from a checkpoint, unseen by the other callbacks."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from ..core.errors import listing
from ..core.log import log
from .backends.base import Backend
from .fits import RecordedFit
from .hooks import FitHooks, InternalCallback
from .input_position import InputPosition
from .keras_internals import RunningFit
from .replay import Replay
from .snapshot import Snapshots
from .state import Logs, Position, TrainingState

OTHER_BATCHES = (
    "The input does not give the batches that it gave before. The weights, optimizer and callbacks are restored. "
    "To repeat the batches, call `keras.utils.set_random_seed` before making the input, and make a generator anew."
)


class Restart:
    """
    Args:
        source: Where `saved` is from, for messages.
        position: The running fit's, which is set to the checkpoint's.
        warn: Takes the reason why the results will differ.

    Attributes:
        is_finished: There is nothing left to train.
    """

    def __init__(
        self,
        fit: RunningFit,
        backend: Backend,
        hooks: FitHooks,
        snapshots: Snapshots,
        saved: TrainingState,
        source: object,
        position: Position,
        max_steps: int | None,
        warn: Callable[[str], None],
    ) -> None:
        self._fit = fit
        self._backend = backend
        self._hooks = hooks
        self._snapshots = snapshots
        self._saved = saved
        self._source = source
        self._position = position
        self._warn = warn
        self._replay: Replay | None = None
        self._next_epoch = saved.epoch + saved.epoch_ended
        has_ended = saved.epoch_ended and (saved.stopped or saved.step >= (max_steps or math.inf))
        self.is_finished = has_ended or self._next_epoch >= fit.params["epochs"]

    def begin(self, inputs: InputPosition | None, recorded: RecordedFit, after_step: Callable[[], None]) -> None:
        """Call it last in `on_train_begin`. `inputs` is None for an input that has positioned itself."""
        saved = self._saved
        self._announce()
        needs_step = self._snapshots.prepare(saved)
        if inputs is None:
            self._count_steps(needs_step)
        else:
            # A trace made on the restored state, or on an epoch's short last batch, may compute otherwise.
            needs_step |= self._backend.traces and not self.is_finished
            build = self._backend.build if needs_step else None
            self._replay = Replay(self._fit, self._backend, inputs, saved, build, after_step)
            self._replay.run(self.is_finished, recorded.same_order and not recorded.changes)
            inputs.restore(saved.input)
            if self._replay.has_other_examples:
                recorded.note_change("the input no longer has examples that it was trained on")
        self._warn_of_changes(recorded)
        self._restore(is_final=saved.epoch_ended or self.is_finished, announce=not self.is_finished)
        self._fit.start_at_epoch(self._fit.params["epochs"] if self.is_finished else self._next_epoch)
        if self.is_finished:
            self._backend.end_without_training()
            self._hooks.set_final_logs(saved.logs)

    def resume_within_epoch(self) -> None:
        """Call it last in `on_epoch_begin`."""
        # Restore again: `fit` has reset the metrics, and `on_epoch_begin` may have changed the learning rate.
        self._restore(is_final=True, announce=False)
        self._fit.epochs.insert_empty_step()
        _SkippedStep(self._fit, self._backend, self._hooks, self._saved.step_logs)

    def _announce(self) -> None:
        saved = self._saved
        outlook = ""
        if saved.stopped and saved.epoch_ended:
            outlook = " It had stopped early, so nothing is left to train."
        elif self.is_finished:
            outlook = " Nothing is left to train."
        log.info(f"Restoring step {saved.step} from {self._source}.{outlook}")
        if saved.variables.replicas != self._backend.num_replicas and not self.is_finished:
            self._warn(
                f"The run goes from {saved.variables.replicas} devices to {self._backend.num_replicas}, "
                "which changes rounding and batch statistics."
            )

    def _warn_of_changes(self, recorded: RecordedFit) -> None:
        is_shuffled = not recorded.same_order and self._fit.epochs.kind == "Array"
        has_other_batches = is_shuffled or (self._replay is not None and not self._replay.is_exact)
        if self.is_finished:
            if changed := recorded.changes + recorded.changed_settings + ["its batches differ"] * has_other_batches:
                log.warning(
                    f"Nothing is trained, since {recorded.store.folder} holds a finished fit, although "
                    f"{listing(changed, 3)}. To train anew, delete that folder or choose another."
                )
        elif recorded.changes:
            self._warn(f"It goes on although {listing(recorded.changes, 3)}.")
        elif has_other_batches:
            self._warn(OTHER_BATCHES)

    def _restore(self, is_final: bool, announce: bool) -> None:
        for field in dataclasses.fields(Position):
            setattr(self._position, field.name, getattr(self._saved, field.name))
        if self._replay is not None:
            self._backend.sync_variables()
            self._replay.restore_state()
        self._snapshots.restore(self._saved, self._source, is_final and not self.is_finished, announce)
        self._fit.model.stop_training = self._saved.stopped

    def _count_steps(self, needs_step: bool) -> None:
        """Brings `fit`'s count of steps to the checkpoint, for an input that starts there by itself."""
        epochs = self._fit.epochs
        within_epoch = not self._saved.epoch_ended and not self.is_finished
        if within_epoch:
            epochs.begin_epoch()
            for _ in range(math.ceil(self._saved.batch / self._fit.model.steps_per_execution)):
                epochs.skip_step()
                # Keras counts steps to tell when a finite input has run out, and these have read nothing.
                epochs.counts = dataclasses.replace(epochs.counts, steps_seen=0)
        elif self._backend.draws_at_each_pass and not self.is_finished:
            epochs.begin_pass()  # before the generators are restored, as an uninterrupted fit has begun it long ago
        if needs_step:
            iterator = epochs.begin_pass() if epochs.kept_iterator is None else epochs.kept_iterator
            batches = self._backend.take_batches(iterator)
            self._backend.build(batches, iterator)
            epochs.replace_next_input(self._backend.step_input(batches, iterator), within_epoch)


class _SkippedStep(InternalCallback):
    """Stands in for all callbacks and for the step function, during the one step that has nothing to train on."""

    def __init__(self, fit: RunningFit, backend: Backend, hooks: FitHooks, logs: Logs) -> None:
        super().__init__()
        self._callback_list = fit.callback_list
        self._callbacks = fit.callback_list.callbacks
        fit.callback_list.callbacks = [self]
        hooks.intercept_step(lambda step, *arguments: backend.skipped_step(logs, *arguments))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._callback_list.callbacks = self._callbacks
