"""The callbacks that fill a run folder at each epoch's end: `metrics.jsonl`, `curves.png` and `samples/`."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from ..callbacks import BestCheckpoint, Diagnostics, Summaries
from ..callbacks.progress import Logs, Progress
from ..core.atomic import write_text
from ..core.log import log
from ..core.pictures import save_png
from ..core.storage import full_name
from ..data.splits import Splits
from ..reports.plots import draw_curves
from ..tasks.task import Task
from .run_folder import RunFolder
from .stored_paths import without_absolute_paths
from .upload_changes import UploadChanges

REDRAW_SECONDS = 60  # drawing takes longer than a short epoch


class UnmeasuredAsNan(keras.callbacks.Callback):
    """Makes a validation metric NaN where no example counted towards it. Keras's mean of nothing is a perfect 0."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        for mean in self.model.metrics:
            name = f"val_{mean.name}"
            if logs is not None and name in logs and mean.count.numpy() == 0:
                logs[name] = math.nan


class MetricsFile(keras.callbacks.Callback):
    """Keeps its lines in the checkpoint and writes them all anew, so that each epoch stands exactly once."""

    stored_name = "reprise.metrics_file"

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder = folder
        self.lines: list[Logs] = []
        self.drawn_at = -math.inf

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.progress = Progress.of_running_fit()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        values = {name: value if math.isfinite(value) else None for name, value in (logs or {}).items()}
        self.lines.append({"epoch": epoch + 1, "step": self.progress.step} | values)
        self._write()
        if time.monotonic() > self.drawn_at + REDRAW_SECONDS and epoch + 1 < self.params["epochs"]:
            self._draw()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.lines:
            self._write()
            self._draw()

    def get_state(self) -> list[Logs]:
        return self.lines

    def set_state(self, lines: list[Logs]) -> None:
        self.lines = lines

    def _write(self) -> None:
        write_text(self.folder.metrics, "".join(json.dumps(line) + "\n" for line in self.lines))

    def _draw(self) -> None:
        save_png(self.folder.curves, draw_curves(self.lines, self.folder.path.resolve().name))
        self.drawn_at = time.monotonic()


class Previews(keras.callbacks.Callback):
    """Shows the model at work on `items`, every `--test_every` epochs and after the last."""

    def __init__(self, task: Task, items: Sequence[Any], samples: Path, summaries: Summaries) -> None:
        super().__init__()
        self.task = task
        self.items = items
        self.samples = samples
        self.summaries = summaries

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if (epoch + 1) % self.task.config.test_every == 0 or epoch + 1 == self.params["epochs"]:
            self.task.preview(self.model, self.items, self.samples / f"epoch-{epoch + 1:03d}", self.summaries)


def reporters(
    task: Task, folder: RunFolder, splits: Splits, validates: bool, is_chief: bool
) -> list[keras.callbacks.Callback]:
    config = task.config
    logs = config.summary_dir or full_name(folder.original(folder.logs))
    summaries = Summaries(logs, config.summary_every, settings=without_absolute_paths(config.stored(), folder.path))
    callbacks = [UnmeasuredAsNan(), Diagnostics(config.log_every, list_devices=False), summaries]
    if validates:
        metric, mode = task.monitor
        best = full_name(folder.original(folder.best))
        callbacks.append(BestCheckpoint(best, f"val_{metric}", mode=mode, from_epoch=config.best_from_epoch))
        extreme = "lowest" if mode == "min" else "highest"
        log.info(f"[*] marks the {extreme} val_{metric} so far. That epoch's model is kept as {folder.best.name}.")
    if is_chief:
        previews = Previews(task, splits["validation" if validates else "train"], folder.samples, summaries)
        callbacks += [MetricsFile(folder), previews]
        if folder.copy is not None:
            callbacks.append(UploadChanges(folder.copy))
    return callbacks


def read_history(folder: RunFolder) -> keras.callbacks.History:
    """The epochs in `metrics.jsonl`, as `fit` would have returned them."""
    epochs = folder.read_epochs()
    names = dict.fromkeys(name for line in epochs for name in line if name not in ("epoch", "step"))
    history = keras.callbacks.History()
    history.epoch = [line["epoch"] - 1 for line in epochs]
    history.history = {name: [line.get(name) for line in epochs] for name in names}
    return history
