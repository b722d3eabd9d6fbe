"""`Resume`'s work in one call of `fit`: owning the folder, going on from a checkpoint, saving and stopping."""

import dataclasses
import enum
import math
import uuid
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import keras

from ..core.errors import UserError, listing
from ..core.heap import release_freed_memory
from ..core.log import log
from . import callback_state, variables
from .backends.base import Backend
from .extra_state import ExtraState
from .fits import Choice, Fits
from .hooks import FitHooks, InternalCallback
from .input_position import InputPosition
from .journal import Journal
from .keras_internals import RunningFit
from .memory import PerObject
from .restart import Restart
from .schedule import RUN_AGAIN, Clock, SavingPlan
from .signals import StopSignals
from .snapshot import Snapshots
from .state import Logs, Position, TrainingState, to_plain
from .store import CheckpointStore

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
        self._store = folder  # this fit's own, once it is known which fit this is
        self._plan = plan
        self._extra = extra
        self._expected_step = expected_step
        self._name = uuid.uuid4().hex[:16]
        self._clock = Clock(plan)
        self._fits: Fits | None = None
        self._inputs: InputPosition | None = None
        self._snapshots: Snapshots | None = None
        self._journal: Journal | None = None
        self._restart: Restart | None = None  # until it has done its work
        self._logs: Logs = {}
        self._step_logs: Logs = {}
        self._saved_step: int | None = None
        self._has_trained = False
        self._has_warned = False

    def begin(self) -> None:
        """Call it after every callback's `on_train_begin`, which resets what is to be restored."""
        self._take_out_backup_and_restore()
        self._check_folder_is_free()
        self._signals = StopSignals(self._fit.is_running)
        self._hooks = FitHooks(self._fit, self._release_after_error)
        _running[self._folder.key] = self
        with self._hooks.guard():
            if self._backend.is_chief:
                self._folder.claim()
            self._start_or_go_on()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._fit.start_at_epoch(None)
        if self._restart is not None:
            self._restart.go_on_within_epoch()
            self._restart = None
            self._pause_at_max_steps()
        elif self._inputs is not None:
            self._inputs.begin_epoch()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self._has_trained and _restored.get(self._fit.model):
            release_freed_memory()  # the checkpoint's arrays, before the step moves every variable to a new buffer
        is_noted = batch == 0 and self._inputs is not None
        self._hooks.intercept_step(self._note_first_batches if is_noted else lambda step, *arguments: step(*arguments))

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._step_logs = logs or {}
        is_first = not self._has_trained
        self._has_trained = True
        if is_first:
            self._check_for_random_ops()
        self._store.raise_if_failed()
        due = self._agree()
        if self._is_at_last_batch():
            # The epoch's end is saved anyway. But a time limit may fall within validation, where nothing can be.
            should_save = due > Due.SAVE or (self._has_time_limit and self._fit.validates_after(self._position.epoch))
        else:
            should_save = due >= Due.SAVE or self._is_at_max_steps() or self._has_crossed_save_step()
        if should_save:
            self._save()
        elif is_first and self._inputs is not None and _unsaved.get(self._fit.model):
            # A notebook runs the cell again on the same model, which the steps until the first save will change.
            _unsaved.set(self._fit.model, _Unsaved(self._store.key, self._capture()))
        self._stop_if(due)
        self._pause_at_max_steps()

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._has_time_limit and self._has_trained and self._saved_step == self._position.step:
            self._stop_if(self._agree())

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._logs = logs or {}
        if not self._is_paused():
            self._save(keep=bool(self._plan.keep_every and (epoch + 1) % self._plan.keep_every == 0))
        if self._is_at_max_steps():
            self._fit.model.stop_training = True
        due = self._agree()
        is_last = self._fit.model.stop_training or epoch + 1 >= self._fit.params["epochs"]
        if not (is_last and due == Due.TIME_LIMIT):
            self._stop_if(due)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._store.wait()
        _unsaved.pop(self._fit.model)
        if self._fits is not None:
            self._fits.end(self._position.step)
        if self._journal is not None:
            self._journal.close(delete=True)
        self._release()
        if self._signals.pending:
            self._signals.deliver(self._signals.pending)

    def _start_or_go_on(self) -> None:
        fit = self._fit
        self._first_epoch = fit.first_epoch()
        callback_state.note_start(self._callbacks)
        self._has_time_limit = any(self._backend.of_each_replica(int(self._plan.time_limit is not None)))
        choice = Choice(0)
        if not self._plan.positioned:
            self._inputs = InputPosition(fit, self._backend)
            self._fits = Fits(self._folder)
            self._backend.of_each_replica(0)  # all workers have read the list of fits before the chief adds to it
            choice = self._fits.begin(fit, self._backend, self._inputs.training.fingerprint)
            self._store = self._fits.store_of(choice.number)
        self._snapshots = Snapshots(fit, self._backend, self._callbacks, self._extra, self._inputs, self._warn)
        rates = self._snapshots.compiled_rates()
        saved, source = self._load()
        self._check_step(saved.step if saved else 0)
        self._position.step = choice.first_step
        # A run that starts from nothing is as good as an uninterrupted one, whatever an earlier attempt did.
        goes_on = saved is not None or _restored.get(fit.model) or _unsaved.get(fit.model)
        if self._backend.is_chief:
            self._open_journal(saved, verify=bool(goes_on) and not _has_new_rate(saved, rates))
        self._callbacks.append(self)
        if saved is not None:
            self._go_on_from(saved, source, choice)
            return
        _unsaved.set(fit.model, _Unsaved(self._store.key))
        if choice.lacks_earlier_fit:
            self._warn("This fit went on from an earlier one in its folder, which has not been run now. Run both.")
        if self._first_epoch >= fit.params["epochs"]:
            log.info(f"Nothing is trained: the fit starts at epoch {self._first_epoch}, which is its last.")

    def _load(self) -> tuple[TrainingState | None, object]:
        checkpoint = self._store.newest(set_aside=self._backend.is_chief)
        if checkpoint is not None:
            _unsaved.pop(self._fit.model)
            self._saved_step = checkpoint.step
            return TrainingState.of(checkpoint), checkpoint.path
        unsaved = _unsaved.get(self._fit.model)
        return unsaved.state if unsaved and unsaved.folder == self._store.key else None, "memory"

    def _go_on_from(self, saved: TrainingState, source: object, choice: Choice) -> None:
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
        restart.begin(self._inputs, choice.same_data, self._stop_replay_on_signal)
        _restored.set(self._fit.model, True)
        self._first_epoch = saved.first_epoch
        self._logs = saved.logs
        self._step_logs = saved.step_logs
        if restart.is_finished and choice.doubt:
            log.warning(f"Nothing is trained, since {self._store.folder} holds a finished fit. {choice.doubt}")
        elif not choice.same_data and self._fit.epochs.kind == "Array":
            self._warn(str(choice.doubt))
        if not restart.is_finished and not saved.epoch_ended:
            self._restart = restart

    def _open_journal(self, saved: TrainingState | None, verify: bool) -> None:
        def on_mismatch(step: int) -> None:
            self._check_for_random_ops()  # a cause that can be named comes first
            self._warn(UNSEEN_STATE.format(step=step), since=step)

        parent = saved.launch if saved else ""
        self._journal = Journal(self._store.local_folder, self._backend, self._name, parent, on_mismatch)
        if verify:
            self._journal.expect_steps_after(saved.step if saved else self._position.step)
        self._callbacks.insert(1, _JournalWriter(self._journal, self._position))

    def _take_out_backup_and_restore(self) -> None:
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
                f"The input was positioned at step {self._expected_step}, but {self._store.folder} is now at step "
                f"{step}. Read `Resume.step` again and start the input there."
            )
        if len(steps := set(self._backend.of_each_replica(step))) > 1:
            raise UserError(
                f"The workers find different steps in {self._store.folder}: {sorted(steps)}. "
                "Put that folder on a file system that they all share."
            )

    def _check_for_random_ops(self) -> None:
        if _restored.pop(self._fit.model) and (names := self._backend.traced_step().random_ops):
            self._warn(
                f"The step draws from `tf.random` ({listing(names)}), whose state TensorFlow does not give out. "
                "Use `keras.random` with a `keras.random.SeedGenerator`."
            )

    def _note_first_batches(self, step: Callable[..., Any], *arguments: Any) -> Any:
        assert self._inputs is not None
        *state, iterator = arguments
        batches = self._backend.take_batches(iter(iterator))
        self._inputs.note_first_batches(self._backend.digest(batches))
        return step(*state, self._backend.step_input(batches, iterator))

    def _capture(self) -> TrainingState:
        assert self._snapshots is not None
        return self._snapshots.capture(self._position, self._first_epoch, self._logs, self._step_logs, self._name)

    def _save(self, keep: bool = False) -> None:
        # Let go of the last copy of the state before making the next.
        _unsaved.pop(self._fit.model)
        self._store.wait()
        if self._journal is not None and self._saved_step is not None:
            self._journal.forget_up_to(self._saved_step)
        began = self._clock.begin_save()
        state = self._capture()
        step = state.step
        self._saved_step = step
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
            self._store.save(to_plain(state), keep=keep, max_to_keep=max_to_keep, only_if=is_finite, on_saved=on_saved)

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

    def _agree(self) -> int:
        """Workers get a signal at different steps and have their own clocks, yet must all act at the same step."""
        self._clock.tick()
        if self._plan.time_limit and not self._clock.state_bytes:
            self._clock.state_bytes = 3 * 4 * self._fit.model.count_params()  # float32 weights and Adam's moments
        due = Due.TIME_LIMIT if self._clock.is_time_up() else Due.SAVE if self._clock.is_save_due() else Due.NOTHING
        return max(self._backend.of_each_replica(Due.SIGNAL + self._signals.pending if self._signals.pending else due))

    def _stop_replay_on_signal(self) -> None:
        if self._signals.pending and not self._backend.has_peers:  # workers agree on it at their first real step
            self._stop(Due.SIGNAL + self._signals.pending)

    def _stop_if(self, due: int) -> None:
        if due > Due.SAVE:
            self._stop(due)

    def _stop(self, due: int) -> NoReturn:
        self._release()
        self._backend.wait_before_leaving()  # no worker leaves before the chief has written the checkpoint
        if due != Due.TIME_LIMIT:
            self._signals.deliver(due - Due.SIGNAL)
        log.info(f"The time limit is near, so the run stops at step {self._position.step}. Run it again to go on.")
        raise SystemExit(RUN_AGAIN)

    def _warn(self, reason: str, since: int | None = None) -> None:
        """Warns once: whatever is found after the first cause may be its effect."""
        if not self._has_warned:
            self._has_warned = True
            place = "From here on" if since is None else f"From step {since} on"
            log.warning(f"{place}, the results differ from an uninterrupted run's. {reason}")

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
