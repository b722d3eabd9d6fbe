"""The callbacks that fill a run folder at each epoch's end: `metrics.jsonl`, `curves.png` and `samples/`."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from ..callbacks import Summaries
from ..callbacks.progress import Logs, Progress
from ..core.atomic import write_text
from ..core.pictures import save_png
from ..reports.plots import draw_curves
from ..tasks.task import Task
from .run_folder import RunFolder

REDRAW_SECONDS = 60  # drawing takes longer than a short epoch


class MetricsFile(keras.callbacks.Callback):
    """Keeps its lines in the checkpoint and writes them all anew, so that each epoch stands exactly once."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder, self.lines, self.drawn_at = folder, list[Logs](), -math.inf

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.progress = Progress.joined_by(self)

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
        save_png(self.folder.path / "curves.png", draw_curves(self.lines, self.folder.path.resolve().name))
        self.drawn_at = time.monotonic()


class Previews(keras.callbacks.Callback):
    def __init__(self, task: Task, items: Sequence[Any], samples: Path, summaries: Summaries) -> None:
        super().__init__()
        self.task, self.items, self.samples, self.summaries = task, items, samples, summaries

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if (epoch + 1) % self.task.config.test_every == 0 or epoch + 1 == self.params["epochs"]:
            self.task.preview(self.model, self.items, self.samples / f"epoch-{epoch + 1:03d}", self.summaries)


def read_history(metrics: Path) -> keras.callbacks.History:
    history = keras.callbacks.History()
    lines = [json.loads(line) for line in metrics.read_text().splitlines()] if metrics.exists() else []
    history.epoch = [line.pop("epoch") - 1 for line in lines]
    history.history = {name: [line[name] for line in lines] for name in (lines[0] if lines else ()) if name != "step"}
    return history
