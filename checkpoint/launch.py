"""`Resume`'s work in one call of `fit`: owning the folder, going on from a checkpoint, saving and stopping."""

import dataclasses
import enum
import functools
import math
import time
import uuid
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import keras

from ..core.errors import UserError
from ..core.heap import release_freed_memory
from ..core.log import log
from . import callback_state, variables
from .backends.base import Backend
from .description import describe
from .extra_state import ExtraState
from .fits import RecordedFit
from .hooks import FitHooks, InternalCallback
from .input_position import InputPosition
from .journal import STEPS_PAST_A_SAVE, Journal
from .keras_internals import RunningFit
from .memory import PerObject
from .restart import Restart
from .schedule import RUN_AGAIN, Clock, SavingPlan
from .signals import StopSignals
from .snapshot import Snapshots
from .state import Logs, Position, TrainingState, to_plain
from .store import CheckpointStore

VALIDATION_SECONDS = 5  # that a stop may wait for, to reach the steps past its save
UNSEEN_STATE = (
    "Step {step} did not come out as it did before the restart. Unless you have changed the code, training depends on "
    "something that `Resume` cannot see, such as a Python counter, an unseeded generator or the time. Keep that in a "
    "variable, or pass it in `extra_state`."
)


class Due(enum.IntEnum):
    """What the clock or a signal asks for. Workers act on the greatest; a signal adds its number to `SIGNAL`."""

    NOTHING = 0
    SAVE = 1
    TIME_LIMIT = 2
    SIGNAL = 3


@dataclasses.dataclass(frozen=True)
class _Unsaved:
    """A model whose fit has begun and saved nothing yet, with its state after the first step if it got that far."""

    folder: Any
    state: TrainingState | None = None


_running: "weakref.WeakValueDictionary[Any, Launch]" = weakref.WeakValueDictionary()  # by the folder's key
_unsaved: PerObject[_Unsaved] = PerObject()  # by model
_restored: PerObject[bool] = PerObject()  # models that were restored, and have not trained a step since


class Launch(InternalCallback):
    """Runs after every other callback, so that a checkpoint holds all that they did at that step.

    Args:
        position: Kept up by the fit's first callback.
        callbacks: All of the fit's, in their order. The launch adds its own to them.
        expected_step: Where a positioned input was told to start.

    Attributes:
        store: This fit's own checkpoints, once it is known which fit this is.
    """

    def __init__(
        self,
        fit: RunningFit,
        backend: Backend,
        position: Position,
        callbacks: list[keras.callbacks.Callback],
        folder: CheckpointStore,
        plan: SavingPlan,
        extra: ExtraState,
        expected_step: int | None,
    ) -> None:
        super().__init__()
        self._fit = fit
        self._backend = backend
        self._position = position
        self._callbacks = callbacks
        self._folder = folder
        self.store = folder
        self._plan = plan
        self._extra = extra
        self._expected_step = expected_step
        self._name = uuid.uuid4().hex[:16]
        self._clock = Clock(plan)
        self._inputs: InputPosition | None = None
        self._snapshots: Snapshots | None = None
        self._journal: Journal | None = None
        self._restart: Restart | None = None  # until it has done its work
        self._logs: Logs = {}
        self._step_logs: Logs = {}
        self._saved_step: int | None = None
        self._has_trained = False
        self._has_warned = False
        self._steps_since_save = 0
        # A task has no state that a check could find, and its runner keeps no time for further steps.
        self._steps_past_a_save = 0 if fit.is_task else STEPS_PAST_A_SAVE
        self._stop_for: int | None = None  # what was due at the last save; the journal then gets a few more steps
        self._stop_by = math.inf

    def begin(self) -> None:
        """Call it after every callback's `on_train_begin`, which resets what is to be restored."""
        self._remove_backup_and_restore()
        self._check_folder_is_free()
        if not self._fit.is_task:
            self._backend.keep_random_state()
        self._signals = StopSignals(self._fit.is_running)
        self._hooks = FitHooks(self._fit, self._release_after_error)
        _running[self._folder.key] = self
        with self._hooks.guard():
            if self._backend.is_chief:
                self._folder.claim()
            self._start_or_resume()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._fit.start_at_epoch(None)
        if self._restart is not None:
            self._restart.resume_within_epoch()
            self._restart = None
            self._pause_at_max_steps()
        elif self._inputs is not None:
            self._inputs.begin_epoch()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self._has_trained and _restored.get(self._fit.model):
            release_freed_memory()  # the checkpoint's arrays, before the step moves every variable to a new buffer
        if self._inputs is not None and self._inputs.notes_step(batch):
            self._hooks.intercept_step(functools.partial(self._note_batches, batch))
        else:
            self._hooks.intercept_step(lambda step, *arguments: step(*arguments))

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._step_logs = logs or {}
        is_first = not self._has_trained
        self._has_trained = True
        self._steps_since_save += 1
        if is_first:
            _restored.pop(self._fit.model)
            self._warn_of_known_causes()
        if self._journal is not None:
            self._journal.report()
            if self._steps_since_save == self._steps_past_a_save:
                self._journal.upload()
        self.store.raise_if_failed()
        due = self._agree_on_what_is_due()
        if self._stop_for is not None:
            should_save = self._is_at_max_steps()
        elif self._is_at_last_batch():
            # The epoch's end is saved anyway. But a time limit may fall within validation, where nothing can be.
            should_save = due > Due.SAVE or (self._has_time_limit and self._fit.validates_after(self._position.epoch))
        else:
            should_save = due >= Due.SAVE or self._is_at_max_steps() or self._has_crossed_save_step()
        if should_save:
            self._save()
        elif is_first and self._inputs is not None and _unsaved.get(self._fit.model):
            # A notebook runs the cell again on the same model, which the steps until the first save will change.
            _unsaved.set(self._fit.model, _Unsaved(self.store.key, self._capture()))
        self._stop_if(due)
        self._pause_at_max_steps()

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        is_saved = self._has_trained and self._saved_step == self._position.step
        if self._stop_for is not None or (self._has_time_limit and is_saved):
            self._stop_if(self._agree_on_what_is_due())
            is_late = time.monotonic() > self._stop_by or self._clock.is_time_up()
            if self._stop_for is not None and any(self._backend.all_gather(int(is_late))):
                self._stop(self._stop_for)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._logs = logs or {}
        is_last = self._fit.model.stop_training or self._is_at_max_steps() or epoch + 1 >= self._fit.params["epochs"]
        if not self._is_paused() and (self._stop_for is None or is_last):
            self._save(keep=bool(self._plan.keep_every and (epoch + 1) % self._plan.keep_every == 0))
        if self._is_at_max_steps():
            self._fit.model.stop_training = True
        due = max(self._agree_on_what_is_due(), self._stop_for or Due.NOTHING)
        if not is_last:
            self._stop_if(due)
        elif due >= Due.SIGNAL:
            self._stop(due)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.store.wait()
        _unsaved.pop(self._fit.model)
        self._recorded.end(self._position.step)
        if self._journal is not None:
            self._journal.close(delete=True)
        self._release()
        if self._signals.pending:
            self._signals.deliver(self._signals.pending)

    def _start_or_resume(self) -> None:
        fit = self._fit
        self._first_epoch = fit.first_epoch()
        callback_state.note_start(self._callbacks)
        self._has_time_limit = any(self._backend.all_gather(int(self._plan.time_limit is not None)))
        plan = self._plan
        description = describe(fit, self._backend)
        self._recorded = RecordedFit(self._folder, fit.model, description, plan.ignore_changes, plan.positioned)
        self.store = self._recorded.store
        if not plan.positioned:
            self._inputs = InputPosition(fit, self._backend)
        self._snapshots = Snapshots(fit, self._backend, self._callbacks, self._extra, self._inputs, self._warn)
        rates = self._snapshots.compiled_rates()
        saved, source = self._load()
        self._check_step(saved.step if saved else 0)
        self._is_resumed = saved is not None
        self._position.step = self._recorded.first_step
        # A run that starts from nothing is as good as an uninterrupted one, whatever an earlier attempt did.
        is_continued = saved is not None or _restored.get(fit.model) or _unsaved.get(fit.model)
        if self._backend.is_chief:
            self._open_journal(saved, verify=bool(is_continued) and not _has_new_rate(saved, rates))
        self._callbacks.append(self)
        if saved is not None:
            self._resume_from(saved, source)
        else:
            _unsaved.set(fit.model, _Unsaved(self.store.key))
            if self._first_epoch >= fit.params["epochs"]:
                log.info(f"Nothing is trained: the fit starts at epoch {self._first_epoch}, which is its last.")
        self._recorded.begin(self._backend.is_chief)

    def _load(self) -> tuple[TrainingState | None, object]:
        checkpoint = self.store.newest(set_aside=self._backend.is_chief)
        if checkpoint is not None:
            _unsaved.pop(self._fit.model)
            self._saved_step = checkpoint.step
            return TrainingState.of(checkpoint), checkpoint.path
        unsaved = _unsaved.get(self._fit.model)
        return unsaved.state if unsaved and unsaved.folder == self.store.key else None, "memory"

    def _resume_from(self, saved: TrainingState, source: object) -> None:
        assert self._snapshots is not None
        restart = Restart(
            self._fit,
            self._backend,
            self._hooks,
            self._snapshots,
            saved,
            source,
            self._position,
            self._plan.max_steps,
            self._warn,
        )
        restart.begin(self._inputs, self._recorded, self._stop_replay_on_signal)
        _restored.set(self._fit.model, True)
        self._first_epoch = saved.first_epoch
        self._logs = saved.logs
        self._step_logs = saved.step_logs
        if not restart.is_finished and not saved.epoch_ended:
            self._restart = restart

    def _open_journal(self, saved: TrainingState | None, verify: bool) -> None:
        def on_mismatch(step: int) -> None:
            self._warn_of_known_causes()  # a cause that can be named comes first
            self._warn(UNSEEN_STATE.format(step=step), f"From step {step} on")

        parent = saved.launch if saved else ""
        self._journal = Journal(self.store, self._backend, self._name, parent, on_mismatch)
        if verify:
            self._journal.expect_steps_after(saved.step if saved else self._position.step)
        self._callbacks.insert(1, _JournalWriter(self._journal, self._position))

    def _remove_backup_and_restore(self) -> None:
        backups = [one for one in self._callbacks if isinstance(one, keras.callbacks.BackupAndRestore)]
        for backup in backups:
            self._callbacks.remove(backup)
        if backups:
            log.warning("`BackupAndRestore` is left out of this fit: `Resume` does its work, and the two would clash.")

    def _check_folder_is_free(self) -> None:
        for other in list(_running.values()):
            if not other._fit.is_running():  # it ended in an error that none of its hooks saw
                other._release_after_error()
            elif other._fit is self._fit:
                raise UserError("This fit has two `Resume` callbacks. Give it one.")
        if self._folder.key in _running:
            raise UserError(f"Another `Resume` is at work in {self._folder.folder}. Give each its own folder.")

    def _check_step(self, step: int) -> None:
        if self._expected_step not in (None, step):
            raise UserError(
                f"The input was positioned at step {self._expected_step}, but {self.store.folder} is now at step "
                f"{step}. Read `Resume.step` again and start the input there."
            )
        if len(steps := set(self._backend.all_gather(step))) > 1:
            raise UserError(
                f"The workers find different steps in {self.store.folder}: {sorted(steps)}. "
                "Put that folder on a file system that they all share."
            )

    def _warn_of_known_causes(self) -> None:
        assert self._snapshots is not None
        if reason := self._snapshots.find_nondeterminism():
            self._warn(reason, "From here on" if self._is_resumed else "If this run is stopped and resumed")

    def _note_batches(self, batch: int, step: Callable[..., Any], *arguments: Any) -> Any:
        assert self._inputs is not None
        *state, iterator = arguments
        batches = self._backend.take_batches(iter(iterator))
        self._inputs.note_batches(batches, batch)
        return step(*state, self._backend.step_input(batches, iterator))

    def _capture(self) -> TrainingState:
        assert self._snapshots is not None
        return self._snapshots.capture(self._position, self._first_epoch, self._logs, self._step_logs, self._name)

    def _save(self, keep: bool = False) -> None:
        # Let go of the last copy of the state before making the next.
        _unsaved.pop(self._fit.model)
        self.store.wait()
        if self._journal is not None and self._saved_step is not None:
            self._journal.forget_up_to(self._saved_step)
        began = self._clock.begin_save()
        state = self._capture()
        step = state.step
        self._saved_step = step
        self._steps_since_save = 0
        clock = self._clock

        def is_finite() -> bool:
            if variables.is_finite(state.variables):
                return True
            log.warning(f"Step {step} is not saved: its weights are not finite. Earlier checkpoints stay.")
            return False

        def on_saved(path: object) -> None:
            clock.end_save(began)
            log.info(f"Saved step {step} to {path}")

        if self._backend.is_chief:
            max_to_keep = self._plan.max_to_keep
            self.store.save(to_plain(state), keep=keep, max_to_keep=max_to_keep, only_if=is_finite, on_saved=on_saved)

    def _has_crossed_save_step(self) -> bool:
        every = self._plan.save_every
        step = self._position.step
        return bool(every and step // every > (step - self._fit.model.steps_per_execution) // every)

    def _is_at_last_batch(self) -> bool:
        return self._position.batch >= (self._fit.params.get("steps") or math.inf)

    def _is_at_max_steps(self) -> bool:
        return self._position.step >= (self._plan.max_steps or math.inf)

    def _is_paused(self) -> bool:
        """An epoch that `max_steps` cuts short is not saved as ended, so that a longer run takes it up again."""
        return self._is_at_max_steps() and not self._is_at_last_batch()

    def _pause_at_max_steps(self) -> None:
        if self._is_paused():
            self._fit.model.stop_training = True

    def _agree_on_what_is_due(self) -> int:
        """Workers get a signal at different steps and have their own clocks, yet must all act at the same step."""
        self._clock.tick()
        if self._plan.time_limit and not self._clock.state_bytes:
            self._clock.state_bytes = 3 * 4 * self._fit.model.count_params()  # float32 weights and Adam's moments
        is_time_up = self._clock.is_time_up(steps=1 + self._steps_past_a_save)
        due = Due.TIME_LIMIT if is_time_up else Due.SAVE if self._clock.is_save_due() else Due.NOTHING
        return max(self._backend.all_gather(Due.SIGNAL + self._signals.pending if self._signals.pending else due))

    def _stop_replay_on_signal(self) -> None:
        if self._signals.pending and not self._backend.has_peers:  # workers agree on it at their first real step
            self._stop(Due.SIGNAL + self._signals.pending)

    def _stop_if(self, due: int) -> None:
        """The checkpoint is safe by now. The next launch trains the steps past it again, and so finds hidden state."""
        if due > Due.SAVE:
            self._stop_by = min(self._stop_by, time.monotonic() + VALIDATION_SECONDS)
            self._stop_for = max(due, self._stop_for or due)
        if self._stop_for is not None and self._steps_since_save >= self._steps_past_a_save:
            self._stop(self._stop_for)

    def _stop(self, due: int) -> NoReturn:
        if self._journal is not None and 0 < self._steps_since_save < self._steps_past_a_save:
            self._journal.upload()
        self._release()
        self._backend.exit_barrier()  # no worker leaves before the chief has written the checkpoint
        if due != Due.TIME_LIMIT:
            self._signals.deliver(due - Due.SIGNAL)
        log.info(f"The time limit is near, so the run stops at step {self._saved_step}. Run it again to go on.")
        raise SystemExit(RUN_AGAIN)

    def _warn(self, reason: str, when: str = "From here on") -> None:
        """Warns once: whatever is found after the first cause may be its effect."""
        if self._journal is not None:
            self._journal.stop_verifying()
        if not self._has_warned:
            self._has_warned = True
            log.warning(f"{when}, the results differ from an uninterrupted run's. {reason}")

    def _release(self) -> None:
        """Waits for the last save, and gives back the folder, the signals and the model."""
        if _running.get(self._folder.key) is not self:
            return
        del _running[self._folder.key]
        try:
            self._hooks.remove()
            self._fit.start_at_epoch(None)
            self._fit.epochs.drop_iterator()
            self._restart = None
            if self._journal is not None:
                self._journal.close()
            self._folder.release()
        finally:
            self._signals.release()
        if self._snapshots is not None:
            self._snapshots.note_end()

    def _release_after_error(self) -> None:
        try:
            self._release()
        except Exception as error:  # which must not hide the one that ended the fit
            log.warning(str(error))


class _JournalWriter(InternalCallback):
    """Runs before the user's callbacks, so that a step in which one of them fails is in the journal too."""

    def __init__(self, journal: Journal, position: Position) -> None:
        super().__init__()
        self._journal = journal
        self._position = position

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._journal.record(self._position.step, logs or {})


def _has_new_rate(saved: TrainingState | None, rates: dict[str, float]) -> bool:
    return saved is not None and any(
        rates.get(path, rate) != rate for path, rate in saved.variables.compiled_rates.items()
    )
