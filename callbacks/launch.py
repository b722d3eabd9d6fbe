"""`Resume`'s work in one call of `fit`: owning the folder, restoring, saving and stopping."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ..checkpoint import callback_state, keras_internals, model_state
from ..checkpoint.backends import replicas
from ..checkpoint.format import State
from ..checkpoint.input_trail import Batches, InputTrail, generator_states, intercept, set_generator_states
from ..checkpoint.signals import StopSignals
from ..checkpoint.store import Checkpoint, CheckpointStore
from ..core.errors import UserError
from ..core.log import log
from .catch_up import CatchUp
from .progress import Logs, Progress, Scaffold


@dataclass(frozen=True)
class SavingPlan:
    save_every: int | None
    max_to_keep: int
    keep_every: int | None
    max_steps: int | None
    positioned: bool


class Launch(Scaffold):
    """Runs after every other callback, so that a checkpoint holds all that they did at that step."""

    unreleased: ClassVar[dict[str, "Launch"]] = {}  # by folder; `fit` does not tell callbacks that it has raised

    def __init__(self, progress: Progress, store: CheckpointStore, plan: SavingPlan) -> None:
        super().__init__()
        self.set_model(progress.model)
        self.progress, self.store, self.plan = progress, store, plan
        self.folder, self.strategy = store.key, self.model.distribute_strategy
        self.trail, self.first_epoch = InputTrail(), progress.fit.initial_epoch
        self.catch_up: CatchUp | None = None
        self.first_step: Checkpoint | None = None  # kept in memory until the first save
        self.step_logs: Logs = {}
        self.logs: Logs = {}
        self.paused = False

    def begin(self, expected_step: int | None) -> None:
        left_over = self._take_over()
        if self.progress.is_chief:
            self.store.claim()
        self.signals = StopSignals(self.progress.fit.is_running)
        self.unreleased[self.folder] = self
        try:
            checkpoint = self.store.newest(set_aside=self.progress.is_chief) or left_over
            self._check_step(0 if checkpoint is None else checkpoint.step, expected_step)
        except BaseException:
            self._release()
            raise
        self.progress.callbacks.append(self)
        self.progress.step, self.progress.last_step = 0, self.plan.max_steps
        keras_internals.start_at_epoch(self.model, None)
        if checkpoint is not None:
            self._resume(checkpoint)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if not self.plan.positioned:
            self.trail.begin_epoch()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if self.catch_up is not None and (borrowed := self.catch_up.borrowed) is not None:
            intercept(self.model, "train_function", lambda step, _: borrowed.feed(step))
        elif batch == 0 and not self.plan.positioned:
            note = self.trail.note_first_batches
            intercept(self.model, "train_function", lambda step, iterator: note(step, Batches(iterator, self.model)))
        self.catch_up = None

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        progress = self.progress
        self.step_logs = logs or {}
        if not self.plan.positioned:
            self.trail.epochs[-1]["batches"] = batch + 1
        signal = self._agreed_signal()
        if signal or (not progress.at_last_batch and (progress.crossed(self.plan.save_every) or self._at_max_steps())):
            self._save()
        elif progress.step == progress.steps_taken and not self.plan.positioned:
            self.first_step = Checkpoint(Path(self.store.folder), copy.deepcopy(self._state()))
        self._stop_on(signal)
        self._pause_at_max_steps()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.logs = logs or {}
        if not self.paused:
            self._save(keep=bool(self.plan.keep_every and (epoch + 1) % self.plan.keep_every == 0))
        self._stop_on(self._agreed_signal())
        if self._at_max_steps():
            self.model.stop_training = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._release()
        self._stop_on(self.signals.pending)

    def _take_over(self) -> Checkpoint | None:
        """Clears up after a launch in this process that ended in an error.

        If that was before its first save, and this is the same model, the run goes on from its first step.
        """
        for launch in self.unreleased.values():
            if not launch.progress.fit.is_running():
                launch.signals.release()
        earlier = self.unreleased.get(self.folder)
        if earlier is None:
            return None
        if earlier.progress.fit.is_running():
            raise UserError(f"Another `Resume` is at work in {self.store.folder}. Give each its own folder.")
        earlier._release()
        return earlier.first_step if earlier.model is self.model else None

    def _check_step(self, step: int, expected_step: int | None) -> None:
        if expected_step not in (None, step):
            raise UserError(
                f"The input was positioned at step {expected_step}, but {self.store.folder} is now at step {step}. "
                "Read `Resume.step` again and start the input there."
            )
        if len(steps := set(replicas.of_each_replica(self.strategy, step))) > 1:
            raise UserError(
                f"The workers find different steps in {self.store.folder}: {sorted(steps)}. "
                "Put that folder on a file system that they all share."
            )

    def _resume(self, checkpoint: Checkpoint) -> None:
        saved = checkpoint.state
        past_max_steps = saved["step"] >= (self.plan.max_steps or float("inf"))
        finished = saved["epoch"] + saved["epoch_ended"] >= self.progress.params["epochs"]
        finished |= saved["epoch_ended"] and (saved["stopped"] or past_max_steps)
        outlook = "It had stopped early." if saved["stopped"] else "Nothing is left to train." if finished else ""
        log.info(f"Restoring step {checkpoint.step} from {checkpoint.path}. {outlook}".strip())
        if (before := saved["variables"]["replicas"]) != (now := self.strategy.num_replicas_in_sync):
            log.warning(
                f"The run goes from {before} devices to {now}: results will differ in rounding and batch statistics."
            )

        def restore(generators: dict[str, Any]) -> None:
            try:
                model_state.restore(self.model, checkpoint)
            except UserError:
                self._release()
                raise
            callback_state.restore(self.progress.callbacks, saved["callbacks"])
            set_generator_states(generators)
            self.trail, self.first_epoch = InputTrail(copy.deepcopy(saved["input"])), saved["first_epoch"]
            self.step_logs, self.logs = saved["step_logs"], saved["logs"]
            self.model.stop_training = finished or saved["stopped"]
            self._pause_at_max_steps()

        def after_step() -> None:
            if not replicas.has_peers(self.strategy):  # workers agree on a signal at their first real step
                self._stop_on(self.signals.pending)

        self.catch_up = CatchUp(self.progress, checkpoint, self.plan.positioned, finished, restore, after_step)

    def _state(self) -> State:
        return {
            "step": self.progress.step,
            "epoch": self.progress.epoch,
            "batch": self.progress.batch,
            "epoch_ended": self.progress.epoch_ended,
            "first_epoch": self.first_epoch,
            "stopped": bool(self.model.stop_training),
            "logs": self.logs,
            "step_logs": self.step_logs,
            "variables": model_state.capture(self.model),
            "callbacks": callback_state.capture(self.progress.callbacks),
            "generators": generator_states(),
            "input": self.trail.epochs,
        }

    def _save(self, keep: bool = False) -> None:
        state, self.first_step = self._state(), None
        if not model_state.is_finite(state["variables"]):
            log.warning(f"Step {state['step']} is not saved: its weights are not finite. Earlier checkpoints stay.")
        elif self.progress.is_chief:
            self.store.save(
                state,
                keep=keep,
                max_to_keep=self.plan.max_to_keep,
                on_saved=lambda path: log.info(f"Saved step {state['step']} to {path}"),
            )
            self.store.wait()

    def _at_max_steps(self) -> bool:
        return self.plan.max_steps is not None and self.progress.step >= self.plan.max_steps

    def _pause_at_max_steps(self) -> None:
        """Ends the epoch early. Its end is not saved, so that a longer run takes the epoch up where it was."""
        if self._at_max_steps() and not self.progress.at_last_batch:
            self.paused = self.model.stop_training = True

    def _agreed_signal(self) -> int:
        """Workers get a signal at different steps, and must all save at the same one."""
        return max(replicas.of_each_replica(self.strategy, self.signals.pending))

    def _stop_on(self, signal: int) -> None:
        if signal:
            self._release()
            self.signals.deliver(signal)

    def _release(self) -> None:
        self.unreleased.pop(self.folder, None)
        self.signals.release()
        self.store.release()
