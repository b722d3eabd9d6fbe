"""The callback that keeps the best model."""

import json
import math
import os
import re
import tempfile
from pathlib import Path

import keras

from ..checkpoint import values
from ..checkpoint.backends import backend_of
from ..checkpoint.best_record import Record, add_record, read_record
from ..checkpoint.description import Facts, changes, fixed_facts
from ..checkpoint.keras_internals import each_metric, metric_direction
from ..checkpoint.memory import PerObject
from ..core.atomic import atomic_write
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.storage import Place, Url, local_file, locate, scratch_path
from ..core.uploads import Upload, uploader
from .progress import Logs, Progress

METRIC_NAMES_BY_MODE = {
    "min": re.compile(r"loss|err|entropy|perplexity|(^|_)(cer|wer|mse|mae|rmse|mape|nll)($|_)"),
    "max": re.compile(r"acc|precision|recall|(^|_)(auc|iou|f1|psnr|ssim|r2)($|_)"),
}
_experiments: PerObject[Facts] = PerObject()  # by model; its later fits, as in fine-tuning, belong to its first


class BestCheckpoint(keras.callbacks.Callback):
    """Saves the model whenever it is the best so far. A worse model never replaces a better one, even after a restart.

    The file of another model, loss or data is not compared with. It is renamed, and comes back when that is run again.

    Args:
        filepath: A `.keras` file for the whole model, or a `.weights.h5` file. A path or an fsspec URL.
        monitor: The metric that says what is best. The validation loss breaks ties, and NaN is never best.
        mode: "min", "max", or "auto" to tell from the metric.
        from_epoch: The first epoch that may be best, counted from 1.

    Example:
        model.fit(x, y, validation_data=val, callbacks=[BestCheckpoint("run/best.keras", monitor="val_accuracy")])
    """

    def __init__(
        self, filepath: str | os.PathLike[str], monitor: str = "val_loss", *, mode: str = "auto", from_epoch: int = 1
    ) -> None:
        super().__init__()
        self._path = locate(filepath)
        self._monitor = monitor
        self._mode = mode
        self._from_epoch = from_epoch
        if not self._path.name.endswith((".keras", ".weights.h5")):
            raise UserError(f"Expected `filepath` to end in .keras or .weights.h5; received {self._path}.")
        if mode not in ("auto", "min", "max"):
            raise UserError(f'Expected `mode` to be "auto", "min" or "max"; received {mode!r}.')

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._progress = Progress.of_running_fit()
        if isinstance(self._path, Url) and self._progress.backend.is_chief:
            uploader.finish(self._path.bucket)  # an earlier `fit` in this process may have left a better model waiting
            self._path.check_writable()
        self._best = self._read(self._path)
        self._experiment = _experiments.get(self.model) or _experiments.set(self.model, fixed_facts(self._progress.fit))
        self._has_file = False

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._take_over_file()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._is_best(epoch, logs or {}):
            self._best = self._make_record(logs or {})
            save_model(self.model, self._path, self._best)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._take_over_file()
        if isinstance(self._path, Url) and self._progress.backend.is_chief:
            uploader.finish(self._path.bucket)

    def _take_over_file(self) -> None:
        """Not when the fit begins, since `Resume` may yet refuse it."""
        if self._has_file:
            return
        self._has_file = True
        backend = self._progress.backend
        other = self._best
        changed = changes(other.experiment, self._experiment) if other else {}
        is_own = other is not None and not changed
        own = self._path_aside(self._experiment)
        self._best = other if is_own else self._read(own)
        backend.all_gather(0)  # every worker has read the files
        if is_own or not backend.is_chief:
            return
        if other is not None:
            aside = self._path_aside(other.experiment)
            self._path.rename(aside)  # type: ignore[arg-type]  # both are paths, or both URLs
            log.info(f"{self._path} was another experiment's, and is now {aside.name}: {listing(changed.values(), 2)}.")
        if self._best is not None:
            own.rename(self._path)  # type: ignore[arg-type]

    def _path_aside(self, experiment: Facts) -> Place:
        suffix = ".keras" if self._path.suffix == ".keras" else ".weights.h5"
        digest = values.digest(json.dumps(experiment, sort_keys=True))[:8]
        return self._path.with_name(f"{self._path.name.removesuffix(suffix)}.{digest}{suffix}")

    def _read(self, place: Place) -> Record | None:
        if not place.exists():
            return None
        with local_file(place) as path:
            record = read_record(path)
        if record is None or record.monitor != self._monitor:
            raise UserError(
                f"{place} was not saved as the best by {self._monitor}, so no new model can be compared with it. "
                "Move it away, or choose another file."
            )
        return record

    def _is_best(self, epoch: int, logs: Logs) -> bool:
        """Gives the same answer before and after the save, so that other callbacks may ask at any point."""
        if self._monitor not in logs:
            if self._validation_was_skipped(logs):
                return False
            raise UserError(f"BestCheckpoint cannot monitor {self._monitor!r}. The metrics are: {listing(logs, 50)}.")
        mode = self._infer_mode() if self._mode == "auto" else self._mode
        record = self._make_record(logs)
        if epoch + 1 < self._from_epoch or not math.isfinite(record.value):
            return False
        return self._best is None or record == self._best or record.is_better_than(self._best, mode)

    def _validation_was_skipped(self, logs: Logs) -> bool:
        """Whether the monitored metric is missing only because of `validation_freq`."""
        has_validation_metrics = any(name.startswith("val_") for name in logs)
        return self._monitor.startswith("val_") and self._progress.fit.validates and not has_validation_metrics

    def _make_record(self, logs: Logs) -> Record:
        value, loss = float(logs[self._monitor]), float(logs.get("val_loss", 0))
        return Record(self._monitor, value, loss, self._progress.step, self._experiment)

    def _infer_mode(self) -> str:
        """Asks the metric itself, and failing that goes by its name."""
        name = self._monitor.removeprefix("val_")
        for metric in each_metric(self.model):
            if metric.name == name and (stated_mode := metric_direction(metric)):
                return stated_mode
        for mode, pattern in METRIC_NAMES_BY_MODE.items():
            if pattern.search(name.lower()):
                return mode
        raise UserError(f'BestCheckpoint cannot tell whether more {name} is better. Pass mode="min" or mode="max".')


def save_model(model: keras.Model, path: Place, record: Record | None = None) -> None:
    """Saves atomically; to a URL, in the background.

    Every worker must call it, because reading some variables needs them all. Only the chief's file is kept.
    """
    if not backend_of(model).is_chief:
        with tempfile.TemporaryDirectory() as scratch:
            _write_model(model, Path(scratch, path.name), record)
    elif isinstance(path, Url):
        spooled = scratch_path(path.name)
        _write_model(model, spooled, record)
        uploader.submit(Upload(path, spooled))
    else:
        _write_model(model, path, record)


def _write_model(model: keras.Model, path: Path, record: Record | None) -> None:
    with atomic_write(path) as draft:
        if path.suffix == ".keras":
            model.save(draft)
        else:
            model.save_weights(draft)
        if record is not None:
            add_record(draft, record)
