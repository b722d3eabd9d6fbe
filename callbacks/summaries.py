"""The callback that writes for TensorBoard."""

import io
import json
import os
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import keras
import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb

from ..core.log import log
from ..core.pictures import encode_gif
from ..core.storage import StorageError, Url, locate
from ..core.uploads import uploader
from .event_files import EventWriter
from .progress import Logs, Progress, Window

SPLITS = ("train", "validation")  # each is a subfolder, which TensorBoard shows as a run


class Summaries(keras.callbacks.Callback):
    """Writes `train` and `validation` summaries on one axis of global steps. A resumed run's curves are unbroken.

    Args:
        directory: The folder to point TensorBoard at. A path or an fsspec URL.
        summary_every: Steps between training points, which also come at each epoch's end. Each is the mean since the
            one before.
        settings: What to show as the run's settings. By default, those of the optimizer and of `fit`.

    Example:
        summaries = Summaries("run/logs")
        show = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: summaries.image("sample", draw(model)))
        model.fit(x, y, epochs=20, callbacks=[summaries, show])
    """

    stored_name = "reprise.summaries"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        summary_every: int | None = 100,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._directory = locate(directory)
        self._summary_every = summary_every
        self._settings = dict(settings or {})
        self._joined_progress: Progress | None = None

    def image(self, tag: str, pixels: np.ndarray) -> None:
        """Adds a (height, width[, channels]) image at the current step: uint8, or floats in [0, 1]."""
        image = Image.fromarray(_to_uint8(pixels, grayscale_rank=2))
        png = io.BytesIO()
        image.save(png, "PNG")
        self._write_image(tag, png.getvalue(), image.width, image.height)

    def animation(self, tag: str, frames: np.ndarray, fps: float = 10) -> None:
        """Adds (time, height, width[, channels]) frames as a GIF at the current step."""
        frames = _to_uint8(frames, grayscale_rank=3)
        height, width = frames.shape[1:3]
        self._write_image(tag, encode_gif(frames, fps), width, height)

    def text(self, tag: str, text: str) -> None:
        """Adds text at the current step. It is shown as it is, not read as Markdown."""
        self._write("validation", summary=_plain_text_summary(tag, text))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._joined_progress = Progress.of_running_fit()
        self._window = Window()
        self._wrote_settings = False
        self._marked_start = False
        self._writers = self._open_writers() if self._progress.backend.is_chief else {}

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if not self._wrote_settings:
            self._write_settings_and_graph()
        self._window.add(self._progress.last_step)
        if self._progress.crossed(self._summary_every):
            self._write_window()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._write_window()
        scalars = {
            name.removeprefix("val_"): value
            for name, value in (logs or {}).items()
            if name.startswith("val_") and np.ndim(value) == 0
        }
        self._write_scalars("validation", scalars)

    def on_train_end(self, logs: Logs | None = None) -> None:
        next_step = self._progress.step + 1
        self._mark_start(train=next_step, validation=next_step)  # what is added after `fit` replaces nothing
        if isinstance(self._directory, Url):
            try:
                uploader.finish(self._directory.bucket)
            except StorageError as error:
                log.warning(str(error))

    def get_state(self) -> dict[str, Any]:
        return asdict(self._window)

    def set_state(self, state: dict[str, Any]) -> None:
        self._window = Window(**state)
        self._wrote_settings = True
        # Events after the checkpoint will be written again. So will those at its own step that were still to come.
        step = self._progress.step
        self._mark_start(
            train=step if self._window.steps else step + 1,
            validation=step + 1 if self._progress.position.epoch_ended else step,
        )

    @property
    def _progress(self) -> Progress:
        if self._joined_progress is None:
            raise RuntimeError("Summaries has no step to write at until `fit` has begun.")
        return self._joined_progress

    def _open_writers(self) -> dict[str, EventWriter]:
        if isinstance(self._directory, Url):
            uploader.finish(self._directory.bucket)  # an earlier `fit` in this process may have left events waiting
            (self._directory / "events").check_writable()
        return {split: EventWriter(self._directory / split) for split in SPLITS}

    def _mark_start(self, **first_steps: int) -> None:
        """Every launch marks its start, even the first, because TensorBoard ignores a run's first such mark."""
        self._marked_start = True
        for split, writer in self._writers.items():
            writer.restart_at(first_steps[split])

    def _write_settings_and_graph(self) -> None:
        self._wrote_settings = True
        optimizer = self.model.optimizer
        settings = self._settings or {"optimizer": type(optimizer).__name__, **optimizer.get_config(), **self.params}
        text = json.dumps(settings, indent=2, default=str, ensure_ascii=False)
        self._write("train", summary=_plain_text_summary("settings", text))
        if (graph := self._progress.backend.serialized_graph()) is not None:
            self._write("train", graph_def=graph)

    def _write_window(self) -> None:
        """Writes the means over the steps since the last training point, and begins the next such window."""
        window = self._window
        self._window = Window()
        if not window.steps:
            return
        scalars = window.means() | self._progress.running
        scalars["learning_rate"] = self._progress.current_learning_rate()
        if window.examples:
            scalars["examples_per_second"] = window.examples / window.seconds
        else:
            scalars["steps_per_second"] = window.steps / window.seconds
        self._write_scalars("train", scalars)

    def _write_scalars(self, split: str, scalars: dict[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=float(value)) for name, value in scalars.items()]
        if values:
            self._write(split, summary=Summary(value=values))

    def _write_image(self, tag: str, encoded: bytes, width: int, height: int) -> None:
        image = Summary.Image(width=width, height=height, encoded_image_string=encoded)
        self._write("validation", summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def _write(self, split: str, **content: Any) -> None:
        progress = self._progress
        if not self._marked_start:
            first_step = progress.step - progress.last_step.steps
            self._mark_start(train=first_step, validation=first_step)
        if split in self._writers:
            self._writers[split].write(Event(wall_time=time.time(), step=progress.step, **content))


def _plain_text_summary(tag: str, text: str) -> Summary:
    code_block = "\n".join(f"    {line}" for line in text.splitlines())  # Markdown leaves indented lines as they are
    return text_pb(tag, code_block.encode(errors="backslashreplace"))


def _to_uint8(pixels: np.ndarray, grayscale_rank: int) -> np.ndarray:
    """Also drops a channel axis of size 1, which Pillow does not take."""
    pixels = np.asarray(pixels)
    channels = pixels.shape[grayscale_rank:]
    if pixels.ndim < grayscale_rank or channels not in ((), (1,), (3,), (4,)):
        raise ValueError(
            f"Expected {grayscale_rank} axes and at most one more, of 1, 3 or 4 channels; received {pixels.shape}."
        )
    if pixels.dtype.kind not in "iu":  # floats, bfloat16 among them, and booleans
        pixels = (pixels.astype(np.float32).clip(0, 1) * 255).round()
    if channels == (1,):
        pixels = pixels[..., 0]
    return pixels.astype(np.uint8)
