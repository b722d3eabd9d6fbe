"""The callback that writes for TensorBoard."""

import io
import json
import os
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb

from ..checkpoint.keras_internals import traced_graph
from ..core.pictures import encode_gif
from .progress import Logs, Progress
from .window import Window


class Summaries(keras.callbacks.Callback):
    """Writes `train` and `validation` summaries on one axis of global steps. A resumed run's curves are unbroken.

    Args:
        directory: The folder to point TensorBoard at.
        summary_every: Steps between training points, which also come at each epoch's end. Each is the mean since the
            one before.
        settings: Anything to show as the run's settings, beside the optimizer's.

    Example:
        summaries = Summaries("run/logs")
        show = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: summaries.image("sample", draw(model)))
        model.fit(x, y, epochs=20, callbacks=[summaries, show])
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        summary_every: int | None = 100,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._directory, self._summary_every, self._settings = Path(directory), summary_every, dict(settings or {})
        self._progress: Progress | None = None

    def image(self, tag: str, pixels: np.ndarray) -> None:
        """Adds a (height, width[, channels]) image at the current step: uint8, or floats in [0, 1]."""
        image, content = Image.fromarray(_as_bytes(pixels, 2)), io.BytesIO()
        image.save(content, "PNG")
        self._add_picture(tag, content.getvalue(), *image.size)

    def animation(self, tag: str, frames: np.ndarray, fps: float = 10) -> None:
        """Adds (time, height, width[, channels]) frames as a GIF at the current step."""
        frames = _as_bytes(frames, 3)
        self._add_picture(tag, encode_gif(frames, fps), frames.shape[2], frames.shape[1])

    def text(self, tag: str, text: str) -> None:
        """Adds text at the current step. It is shown as it is, not read as Markdown."""
        self._write("validation", summary=_verbatim(tag, text))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._progress = Progress.joined_by(self)
        self._window = Window()
        self._writers: dict[str, tf.io.TFRecordWriter] = {}
        self._void_from: dict[str, int] | None = None
        self._described = False

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if not self._described:
            self._describe()
        self._window.add(self._running)
        if self._running.crossed(self._summary_every):
            self._write_window()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._write_window()
        validated = {name[4:]: value for name, value in (logs or {}).items() if name.startswith("val_")}
        self._write_scalars("validation", {name: value for name, value in validated.items() if np.ndim(value) == 0})

    def on_train_end(self, logs: Logs | None = None) -> None:
        for writer in self._writers.values():
            writer.close()
        self._writers, self._void_from = {}, dict.fromkeys(("train", "validation"), self._running.step + 1)

    def get_state(self) -> dict[str, Any]:
        return asdict(self._window)

    def set_state(self, state: dict[str, Any]) -> None:
        self._window, self._described = Window(**state), True
        # What the lost launch wrote after the checkpoint is void. At its very step, that is all that was still to come.
        step = self._running.step
        self._void_from = {"train": step + (not self._window.steps), "validation": step + self._running.epoch_ended}

    @property
    def _running(self) -> Progress:
        if self._progress is None:
            raise RuntimeError("Summaries has no step to write at until `fit` has begun.")
        return self._progress

    def _describe(self) -> None:
        self._described = True
        optimizer = self.model.optimizer
        settings = self._settings or {"optimizer": type(optimizer).__name__, **optimizer.get_config(), **self.params}
        shown = json.dumps(settings, indent=2, default=str, ensure_ascii=False)
        self._write("train", summary=_verbatim("settings", shown))
        if (graph := traced_graph(self.model)) is not None:
            self._write("train", graph_def=graph.SerializeToString())

    def _write_window(self) -> None:
        window, self._window = self._window, Window()
        if window.steps:
            scalars = window.means() | self._running.running | {"learning_rate": self._running.current_learning_rate()}
            speed = {"examples_per_second": window.examples} if window.examples else {"steps_per_second": window.steps}
            self._write_scalars("train", scalars | {name: count / window.seconds for name, count in speed.items()})

    def _write_scalars(self, split: str, scalars: dict[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=float(value)) for name, value in scalars.items()]
        if values:
            self._write(split, summary=Summary(value=values))

    def _add_picture(self, tag: str, content: bytes, width: int, height: int) -> None:
        picture = Summary.Image(width=width, height=height, encoded_image_string=content)
        self._write("validation", summary=Summary(value=[Summary.Value(tag=tag, image=picture)]))

    def _write(self, split: str, **content: Any) -> None:
        """Flushes at once: a point that a kill loses, before a checkpoint that it spares, would be a gap for good."""
        progress = self._running
        if not progress.is_chief:
            return
        if self._void_from is None:
            self._void_from = dict.fromkeys(("train", "validation"), progress.step - progress.steps_taken)
        if split not in self._writers:
            self._writers[split] = _open_events(self._directory / split, self._void_from[split])
        self._writers[split].write(Event(wall_time=time.time(), step=progress.step, **content).SerializeToString())
        self._writers[split].flush()


def _open_events(folder: Path, void_from: int) -> tf.io.TFRecordWriter:
    folder.mkdir(parents=True, exist_ok=True)
    now = time.time()
    writer = tf.io.TFRecordWriter(str(folder / f"events.out.tfevents.{now:.6f}.reprise"))  # read in order of name
    writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    # TensorBoard drops what it has from this step on. It overlooks a folder's first such mark, so every launch has one.
    writer.write(
        Event(wall_time=now, step=void_from, session_log=SessionLog(status=SessionLog.START)).SerializeToString()
    )
    return writer


def _verbatim(tag: str, text: str) -> Summary:
    return text_pb(tag, "\n".join(f"    {line}" for line in text.splitlines()))  # Markdown's indented code block


def _as_bytes(pixels: np.ndarray, grey_rank: int) -> np.ndarray:
    pixels = np.asarray(pixels)
    if pixels.dtype.kind in "fb":
        pixels = (pixels.clip(0, 1) * 255).round()
    if pixels.shape[grey_rank:] not in ((), (1,), (3,), (4,)) or pixels.ndim < grey_rank:
        raise ValueError(
            f"Expected {grey_rank} axes and at most one more, of 1, 3 or 4 channels; received {pixels.shape}."
        )
    return (pixels[..., 0] if pixels.shape[grey_rank:] == (1,) else pixels).astype(np.uint8)
