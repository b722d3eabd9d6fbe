"""Where a `fit` stands and what its last step measured. One object tells all of our callbacks."""

import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from ..checkpoint.backends.replicas import is_chief
from ..checkpoint.keras_internals import RunningFit, each_metric
from ..core.errors import UserError

Logs = dict[str, Any]


class Scaffold(keras.callbacks.Callback):
    """A callback that we add to one `fit`, and that no later one may inherit."""


class Progress(Scaffold):
    """Runs before every other callback.

    Attributes:
        callbacks: All of the fit's callbacks, in the order they run.
        step: Training steps since the run began, over all its launches.
        batch: Steps taken in this epoch.
        sums: For each metric, the last step's own total and weight. Keras logs only running means.
        running: The metrics that are no mean, such as AUC, as they stand in this epoch.
    """

    def __init__(self, fit: RunningFit, model: keras.Model, params: dict[str, Any]) -> None:
        super().__init__()
        self.set_model(model)
        self.set_params(params)
        self.fit = fit
        self.callbacks = [self, *(other for other in fit.callback_list.callbacks if not isinstance(other, Scaffold))]
        self.is_chief = is_chief(model.distribute_strategy)
        self.step = int(model.optimizer.iterations.numpy()) if isinstance(model.optimizer, keras.Optimizer) else 0
        self.epoch, self.batch, self.epoch_ended = fit.initial_epoch, 0, False
        self.last_step: int | None = None  # where `Resume` will end the run, if before its last epoch does
        self.judge: Callable[[int, Logs], bool] | None = None  # `BestCheckpoint`'s answer to whether an epoch is best
        self.sums: dict[str, tuple[float, float]] = {}
        self.running: dict[str, float] = {}
        self.steps_taken, self.seconds, self.examples = 0, 0.0, 0.0
        self._totals: dict[str, tuple[float, float]] = {}
        self._metrics: dict[str, keras.Metric] | None = None
        self._batch_size = fit.batch_size()
        self._first_batch, self._began = 0, 0.0

    @classmethod
    def joined_by(cls, callback: keras.callbacks.Callback) -> "Progress":
        """The running fit's one `Progress`. Call it from `on_train_begin`."""
        if keras.config.backend() != "tensorflow":
            raise UserError(
                f"{type(callback).__name__} needs Keras's TensorFlow backend, and this is {keras.config.backend()}. "
                "Set KERAS_BACKEND=tensorflow before importing keras."
            )
        fit = RunningFit()
        progress = getattr(fit.callback_list, "reprise_progress", None)
        if progress is None or not progress.fit.is_same(fit):
            progress = fit.callback_list.reprise_progress = cls(fit, callback.model, callback.params)
            fit.callback_list.callbacks = progress.callbacks
        return progress

    def crossed(self, every: int | None) -> bool:
        """Whether the last step reached or passed a multiple of `every`."""
        return bool(every and self.step // every > (self.step - self.steps_taken) // every)

    @property
    def at_last_batch(self) -> bool:
        return self.batch >= (self.params.get("steps") or np.inf)

    def current_learning_rate(self) -> float:
        return float(keras.ops.convert_to_numpy(getattr(self.model.optimizer, "learning_rate", np.nan)))

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch, self.batch, self.epoch_ended, self._totals = epoch, 0, False, {}

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._first_batch, self._began = batch, time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.seconds = time.perf_counter() - self._began
        self.batch = batch + 1
        if self.fit.steps_per_epoch is None and self.at_last_batch:
            self.batch = self.params["steps"]  # `steps_per_execution` overshoots the end of the input
        self.steps_taken = self.batch - self._first_batch
        self.step += self.steps_taken
        self._measure({name: float(value) for name, value in (logs or {}).items() if np.ndim(value) == 0})

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch_ended = True

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("step", "epoch", "batch", "epoch_ended", "running", "_totals")}

    def set_state(self, state: dict[str, Any]) -> None:
        for name in self.get_state():
            setattr(self, name, state[name])

    def _measure(self, logs: dict[str, float]) -> None:
        if self._metrics is None:
            self._metrics = {metric.name: metric for metric in each_metric(self.model)}
        self.sums, self.running = {}, {}
        for name, value in logs.items():
            metric = self._metrics.get(name)
            if metric is not None and type(metric).result is not keras.metrics.Mean.result:
                self.running[name] = value
            elif metric is not None and (count := float(metric.count.numpy())):
                total = float(metric.total.numpy())
                total_before, count_before = self._totals.get(name, (0.0, 0.0))
                self._totals[name], self.sums[name] = (total, count), (total - total_before, count - count_before)
            else:  # a `train_step` that returns plain numbers gives each step's own
                self.sums[name] = value, 1.0
        if type(self.model).train_step is keras.Model.train_step:  # which weighs each loss by its batch's size
            self.examples = self.sums["loss"][1]
        else:
            self.examples = self.steps_taken * (self._batch_size or 0)
