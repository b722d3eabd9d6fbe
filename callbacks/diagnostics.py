"""The callback that says how training goes, and stops it when it has diverged."""

import datetime
import math
import sys
import time
from dataclasses import asdict
from typing import Any

import keras
from tqdm import tqdm

from ..checkpoint.backends.base import describe_devices
from ..core.errors import NonFiniteLoss
from ..core.log import log
from .best_checkpoint import BestCheckpoint
from .progress import Logs, Progress, Window
from .resume import Resume


class Diagnostics(keras.callbacks.Callback):
    """Logs the devices, a line every `log_every` steps and one an epoch, with the time left. A terminal gets a bar too.

    `[*]` marks a new best, by the measure of a `BestCheckpoint` or else by the validation loss. A loss that is not
    finite raises `FloatingPointError`; that is any value with "loss" in its name, such as a GAN's `d_loss`.
    Pass `verbose=0` to `fit`, or Keras will print its own bar as well.

    Args:
        log_every: Steps between step lines, or None for none. Each gives the means since the one before.
        list_devices: False leaves out the devices, which `configure_devices` also logs.

    Example:
        model.fit(x, y, epochs=20, verbose=0, callbacks=[Diagnostics(log_every=100)])
    """

    stored_name = "reprise.diagnostics"

    def __init__(self, log_every: int | None = 100, *, list_devices: bool = True) -> None:
        super().__init__()
        self._log_every = log_every
        self._list_devices = list_devices
        self._bar: tqdm | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._progress = Progress.of_running_fit()
        self._since_line = Window()
        self._this_epoch = Window()
        self._began = time.monotonic()
        self._lowest_loss = math.inf
        self._first_step_end: tuple[int, float] | None = None  # of this launch: the step, and the time
        self._close_bar()
        if self._list_devices:
            log.info(describe_devices(self._progress.backend.accelerators()))

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        progress = self._progress
        self._check_losses(logs or {})
        self._since_line.add(progress.last_step)
        self._this_epoch.add(progress.last_step)
        self._first_step_end = self._first_step_end or (progress.step, time.monotonic())
        self._advance_bar()
        if progress.crossed(self._log_every):
            window = self._since_line
            self._since_line = Window()
            means = window.means() | progress.running
            loss_first = {"loss": means.pop("loss")} if "loss" in means else {}
            values = loss_first | {"learning rate": progress.current_learning_rate()} | means
            pace = f"{window.seconds / window.steps:.3f} s/step"
            log.info(f"step {progress.step}  {_show(values)}  {pace}{self._time_left()}")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        logs = logs or {}
        window = self._this_epoch
        self._this_epoch = Window()
        values = {name: value for name, value in logs.items() if isinstance(value, float | int)}
        if not any(name.startswith("val_") or value for name, value in values.items()):
            values |= window.means()  # Keras reports 0 for a `train_step` that returns plain numbers
        count, unit = (window.examples, "examples") if window.examples else (window.steps, "steps")
        elapsed = datetime.timedelta(seconds=round(time.monotonic() - self._began))
        log.info(
            f"epoch {epoch + 1}/{self.params['epochs']}  {_show(values)}  {count / (window.seconds or 1):,.1f} {unit}/s"
            f"  {elapsed} elapsed{self._time_left()}{' [*]' if self._is_best(epoch, logs) else ''}"
        )

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._close_bar()

    def get_state(self) -> dict[str, Any]:
        windows = [asdict(self._since_line), asdict(self._this_epoch)]
        return {"windows": windows, "elapsed": time.monotonic() - self._began, "lowest_loss": self._lowest_loss}

    def set_state(self, state: dict[str, Any]) -> None:
        self._since_line, self._this_epoch = (Window(**window) for window in state["windows"])
        self._began = time.monotonic() - state["elapsed"]
        self._lowest_loss = state["lowest_loss"]

    def _check_losses(self, logs: Logs) -> None:
        for name, value in logs.items():
            if "loss" in name.lower() and isinstance(value, float) and not math.isfinite(value):
                self._close_bar()
                raise NonFiniteLoss(
                    f"The {name} became {value} at step {self._progress.step}, so training has stopped; checkpoints "
                    "from before are kept. Lower the learning rate or clip the gradients, and look for bad values in "
                    "the data."
                )

    def _is_best(self, epoch: int, logs: Logs) -> bool:
        for callback in reversed(self._progress.callbacks):
            if isinstance(callback, BestCheckpoint):
                return callback._is_best(epoch, logs)
        is_lowest = logs.get("val_loss", math.inf) < self._lowest_loss
        if is_lowest:
            self._lowest_loss = logs["val_loss"]
        return is_lowest

    def _time_left(self) -> str:
        """For the whole fit, at this launch's pace since its first step, which compiles."""
        step, final_step = self._progress.step, self._final_step()
        first_step, since = self._first_step_end or (step, 0)
        if final_step is None or not first_step < step < final_step:
            return ""
        seconds = (time.monotonic() - since) / (step - first_step) * (final_step - step)
        return f"  {datetime.timedelta(seconds=round(seconds))} left"

    def _advance_bar(self) -> None:
        if self._bar is not None:
            self._bar.update(self._progress.last_step.steps)
        elif sys.stderr.isatty():
            step = self._progress.step
            self._bar = tqdm(total=self._final_step(), initial=step, unit="step", leave=False, smoothing=0.02)

    def _final_step(self) -> int | None:
        for callback in self._progress.callbacks:
            if isinstance(callback, Resume) and callback._plan.max_steps:
                return callback._plan.max_steps
        position = self._progress.position
        steps = self.params.get("steps")
        return position.step - position.batch + steps * (self.params["epochs"] - position.epoch) if steps else None

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def _show(values: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())
