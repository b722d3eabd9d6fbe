"""The callback that keeps the best model."""

import json
import math
import os
import re
import tempfile
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import keras

from ..checkpoint.backends.replicas import is_chief
from ..checkpoint.keras_internals import each_metric, metric_direction
from ..core.atomic import atomic_write
from ..core.errors import UserError, listing
from .progress import Logs, Progress

RECORD = "reprise_best.json"
BY_NAME = {
    "min": re.compile(r"loss|err|entropy|perplexity|(^|_)(cer|wer|mse|mae|rmse|mape|nll)($|_)"),
    "max": re.compile(r"acc|precision|recall|(^|_)(auc|iou|f1|psnr|ssim|r2)($|_)"),
}


@dataclass(frozen=True)
class Record:
    """How good a saved model is. It is stored inside the model's file, so the two cannot part."""

    monitor: str
    value: float
    loss: float  # settles ties
    step: int


class BestCheckpoint(keras.callbacks.Callback):
    """Saves the model whenever it is the best so far. A worse model never replaces a better one, even after a restart.

    Args:
        filepath: A `.keras` file for the whole model, or a `.weights.h5` file.
        monitor: The metric that says what is best. The validation loss settles ties, and NaN is never best.
        mode: "min", "max", or "auto" to tell from the metric.
        from_epoch: The first epoch that may be best, counted from 1.

    Example:
        model.fit(x, y, validation_data=val, callbacks=[BestCheckpoint("run/best.keras", monitor="val_accuracy")])
    """

    def __init__(
        self, filepath: str | os.PathLike[str], monitor: str = "val_loss", *, mode: str = "auto", from_epoch: int = 1
    ) -> None:
        super().__init__()
        self._path, self._monitor, self._mode, self._from_epoch = Path(filepath), monitor, mode, from_epoch
        if not self._path.name.endswith((".keras", ".weights.h5")):
            raise UserError(f"Expected `filepath` to end in .keras or .weights.h5; received {self._path}.")
        if mode not in ("auto", "min", "max"):
            raise UserError(f'Expected `mode` to be "auto", "min" or "max"; received {mode!r}.')

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._progress = Progress.joined_by(self)
        self._progress.judge = self._is_best
        self._best = _read_record(self._path) if self._path.exists() else None
        if self._path.exists() and (self._best is None or self._best.monitor != self._monitor):
            raise UserError(
                f"{self._path} was not saved as the best by {self._monitor}, so no new model can be compared with it. "
                "Move it away, or choose another file."
            )

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._is_best(epoch, logs or {}):
            self._best = self._record(logs or {})
            save_model(self.model, self._path, self._best)

    def _is_best(self, epoch: int, logs: Logs) -> bool:
        """Gives the same answer before and after the save, so that other callbacks may ask at any point."""
        if self._monitor not in logs:
            validated = any(name.startswith("val_") for name in logs)
            if self._monitor.startswith("val_") and self._progress.fit.validates and not validated:
                return False  # `validation_freq` has passed this epoch over
            raise UserError(f"BestCheckpoint cannot monitor {self._monitor!r}. The metrics are: {listing(logs, 50)}.")
        sign, new, old = 1 if self._direction() == "min" else -1, self._record(logs), self._best
        if epoch + 1 < self._from_epoch or not math.isfinite(new.value):
            return False
        return old is None or new == old or (sign * new.value, new.loss) < (sign * old.value, old.loss)

    def _record(self, logs: Logs) -> Record:
        return Record(self._monitor, float(logs[self._monitor]), float(logs.get("val_loss", 0)), self._progress.step)

    def _direction(self) -> str:
        if self._mode != "auto":
            return self._mode
        name = self._monitor.removeprefix("val_")
        stated = [metric_direction(metric) for metric in each_metric(self.model) if metric.name == name]
        guessed = [mode for mode, pattern in BY_NAME.items() if pattern.search(name.lower())]
        if direction := next(filter(None, stated + guessed), None):
            return direction
        raise UserError(f'BestCheckpoint cannot tell whether more {name} is better. Pass mode="min" or mode="max".')


def save_model(model: keras.Model, path: Path, record: Record | None = None) -> None:
    """Saves atomically. Every worker must call it, as reading some variables takes them all; only the chief's stays."""
    save = model.save if path.suffix == ".keras" else model.save_weights
    if not is_chief(model.distribute_strategy):
        with tempfile.TemporaryDirectory() as scratch:
            save(Path(scratch, path.name))
        return
    with atomic_write(path) as draft:
        save(draft)
        if record is not None and path.suffix == ".keras":
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(RECORD, json.dumps(asdict(record)))
        elif record is not None:
            with h5py.File(draft, "a") as weights:
                weights.attrs[RECORD] = json.dumps(asdict(record))


def _read_record(path: Path) -> Record | None:
    try:
        if path.suffix == ".keras":
            with zipfile.ZipFile(path) as archive:
                return Record(**json.loads(archive.read(RECORD)))
        with h5py.File(path) as weights:
            return Record(**json.loads(weights.attrs[RECORD]))
    except (KeyError, OSError, zipfile.BadZipFile):
        return None
