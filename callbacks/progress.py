"""What the callbacks of one `fit` share: where it stands, and what its steps measured."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from ..checkpoint import keras_internals
from ..checkpoint.backends import backend_of
from ..checkpoint.hooks import InternalCallback
from ..checkpoint.keras_internals import RunningFit
from ..checkpoint.state import Logs as Logs
from ..checkpoint.state import Position

Sums = dict[str, tuple[float, float]]  # for each metric, a total and its weight


@dataclass
class Window:
    """What some steps measured. The names of these fields are stored in checkpoints."""

    steps: int = 0
    seconds: float = 0.0
    examples: float = 0.0
    sums: Sums = field(default_factory=dict)

    def add(self, other: "Window") -> None:
        self.steps += other.steps
        self.seconds += other.seconds
        self.examples += other.examples
        for name, (total, weight) in other.sums.items():
            total_before, weight_before = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = total_before + total, weight_before + weight

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.sums.items() if weight}


class Progress(InternalCallback):
    """Runs before every other callback. They only read it, but for `Resume`, which restores its position.

    Attributes:
        callbacks: All of the fit's callbacks, in the order in which they run.
        last_step: What the last call of the step function measured by itself. Keras logs only running means.
        running: The metrics that are no mean, such as AUC, as they stand in this epoch.
    """

    stored_name = "reprise.progress"

    def __init__(self, fit: RunningFit) -> None:
        super().__init__()
        self.fit = fit
        self.backend = backend_of(fit.model)
        others = (one for one in fit.callback_list.callbacks if not isinstance(one, InternalCallback))
        self.callbacks: list[keras.callbacks.Callback] = [self, *others]
        optimizer = fit.model.optimizer
        step = int(keras.ops.convert_to_numpy(optimizer.iterations)) if isinstance(optimizer, keras.Optimizer) else 0
        self.position = Position(step, fit.initial_epoch)
        self.last_step = Window()
        self.running: dict[str, float] = {}
        self._totals: Sums = {}  # over this epoch
        self._metrics: dict[str, keras.Metric] = {}
        self._batch_size = fit.epochs.batch_size()
        self._first_batch = 0
        self._began = 0.0

    @classmethod
    def of_running_fit(cls) -> "Progress":
        """The fit's one `Progress`, which the first of our callbacks to ask adds. Call it from `on_train_begin`."""
        fit = RunningFit()
        first = fit.callback_list.callbacks[0]
        if isinstance(first, Progress) and first.fit.epochs.inner is fit.epochs.inner:
            return first
        progress = cls(fit)
        fit.use_callbacks(progress.callbacks)
        return progress

    @property
    def step(self) -> int:
        return self.position.step

    def crossed(self, every: int | None) -> bool:
        """Whether the last step reached or passed a multiple of `every`."""
        return bool(every and self.step // every > (self.step - self.last_step.steps) // every)

    def current_learning_rate(self) -> float:
        self.backend.sync_variables()
        return float(keras.ops.convert_to_numpy(getattr(self.fit.model.optimizer, "learning_rate", np.nan)))

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self.position.epoch = epoch
        self.position.batch = 0
        self.position.epoch_ended = False
        self._totals = {}
        self._metrics = {}

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._first_batch = batch
        self._began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        seconds = time.perf_counter() - self._began
        end = self._first_batch + self.fit.model.steps_per_execution
        if self.fit.steps_per_epoch is None:  # the last execution stops at the end of the input
            end = min(end, self.fit.params.get("steps") or math.inf)
        self.last_step = Window(steps=end - self._first_batch, seconds=seconds)
        self.position.batch = end
        self.position.step += self.last_step.steps
        self._measure({name: float(value) for name, value in (logs or {}).items() if np.ndim(value) == 0})

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.position.epoch_ended = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.fit.epochs.drop_iterator()  # which the callbacks would otherwise keep alive

    def get_state(self) -> dict[str, Any]:
        return {"running": self.running, "totals": self._totals}

    def set_state(self, state: dict[str, Any]) -> None:
        self.running = state["running"]
        self._totals = state["totals"]

    def _measure(self, logs: dict[str, float]) -> None:
        if not self._metrics:
            self._metrics = {metric.name: metric for metric in keras_internals.each_metric(self.fit.model)}
        sums = self.last_step.sums
        means = self._read_means(logs)
        self.running = {}
        for name, value in logs.items():
            total, count = means.get(name, (0.0, 0.0))
            if name in self._metrics and name not in means:
                self.running[name] = value
            elif count:
                total_before, count_before = self._totals.get(name, (0.0, 0.0))
                self._totals[name] = total, count
                sums[name] = total - total_before, count - count_before
            else:  # a `train_step` that returns plain numbers gives each step's own
                sums[name] = value, 1.0
        if type(self.fit.model).train_step is keras.Model.train_step:  # which weighs each loss by its batch's size
            self.last_step.examples = sums["loss"][1]
        else:
            self.last_step.examples = self.last_step.steps * (self._batch_size or 0)

    def _read_means(self, names: Iterable[str]) -> dict[str, tuple[float, float]]:
        """The total and the count of each of these metrics that is a plain mean."""
        metrics = {name: self._metrics[name] for name in names if name in self._metrics}
        means = {name: metric for name, metric in metrics.items() if type(metric).result is keras.metrics.Mean.result}
        values = iter(self.backend.peek_all([part for mean in means.values() for part in (mean.total, mean.count)]))
        return {name: (float(next(values)), float(next(values))) for name in means}
